package fs

import (
	"errors"
	iofs "io/fs"

	"github.com/postern/postern/internal/sys/symlink"
)

type (
	link     = symlink.Link
	resolved = symlink.Path
)

func resolve(host iofs.FS, name string) (resolved, error) {
	r, err := symlink.Follow(host, name)
	return r, cause(err)
}

// cause drops the path from err, as the caller names it better.
func cause(err error) error {
	if pathErr, ok := errors.AsType[*iofs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
