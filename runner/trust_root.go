package runner

import (
	"cmp"
	iofs "io/fs"
	"path"

	certificates "github.com/postern/postern/internal/network/trust"
)

// An image chooses how many stores of certificates it has, and postern holds a copy of each.
const (
	maxTrustBytes = 8 * certificates.MaxFileSize
	maxListed     = 256
)

// rootsFiles is visibleFiles for a sandbox with a root of its own. Its paths are those inside.
type rootsFiles struct {
	visibleFiles
	left int // of maxTrustBytes
}

func (f *rootsFiles) Resolve(name string) (string, bool) { return f.layout.Resolve(name) }
func (f *rootsFiles) Vacant(name string) (string, bool)  { return f.ownPlace(name) }

func (f *rootsFiles) Read(resolved string) (data []byte, ok bool) {
	if f.left <= 0 {
		return nil, false
	}
	if source, fromHost := f.layout.HostPath(resolved); fromHost {
		data, ok = f.visibleFiles.Read(source)
	} else {
		var err error
		data, err = f.readRootFile(resolved, certificates.MaxFileSize)
		ok = err == nil
	}
	f.left -= len(data)
	return data, ok
}

// Glob takes wildcards only in the last part, and lists only the root's own folders.
func (f *rootsFiles) Glob(pattern string) (names []string) {
	dir, exists := f.layout.Resolve(path.Dir(pattern))
	if !exists || !f.layout.InRoot(dir) {
		return nil
	}
	file, err := f.root.files.Open(cmp.Or(dir[1:], "."))
	if err != nil {
		return nil
	}
	defer file.Close()
	entries, _ := file.(iofs.ReadDirFile).ReadDir(maxListed) // What is no folder has none.
	for _, entry := range entries {
		if matches, _ := path.Match(path.Base(pattern), entry.Name()); matches { // The patterns are valid.
			names = append(names, path.Join(dir, entry.Name()))
		}
	}
	return names
}
