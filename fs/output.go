package fs

import (
	"fmt"
	iofs "io/fs"
	"path"
	"slices"

	"github.com/postern/postern/internal/text/pathname"
)

// Output returns where a file that postern is to write, such as the result,
// really is, and whether commands can write there too. It refuses a path through
// a link that one of them could have made.
//
// Req says where commands can write. If that is unknown it is nil, and then
// they can anywhere but in the folders that hold the host's own links.
func Output(host iofs.FS, req *Request, name string) (resolvedName string, exposed bool, err error) {
	r, err := resolve(host, name)
	if err != nil {
		return "", false, err
	}
	writable := func(name string) bool { return path.Dir(name) != "/" && path.Dir(name) != "/var" }
	if req != nil {
		p := &planner{Request: *req, host: host}
		// An overlay counts, since its changes may have been applied.
		writes := append(p.entries(req.Filesystem.Write, write), p.entries(req.Filesystem.Overlay, overlay)...)
		if len(p.problems) == 0 {
			writable = func(name string) bool {
				return slices.ContainsFunc(writes, func(e entry) bool { return pathname.Within(name, e.Real) })
			}
		}
	}
	for _, k := range r.Links {
		if writable(k.At) {
			return "", false, fmt.Errorf("it passes through the link %s, which an earlier command could have made", k.At)
		}
	}
	return r.Real, writable(r.Real), nil
}
