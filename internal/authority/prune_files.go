package authority

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sys/flock"
)

// pruneFiles deletes the contents that no package has, and counts them.
func (t tx) pruneFiles() (removed int64, err error) {
	const unused = " FROM files WHERE NOT EXISTS (SELECT 1 FROM package_entries e WHERE e.digest = files.digest)"
	if err := t.row("SELECT COUNT(*)" + unused).Scan(&removed); err != nil {
		return 0, err
	}
	return removed, t.exec("DELETE" + unused)
}

// pruneCache deletes this host's unpacked folders that neither an installation
// nor a live run uses, and counts them. It is called outside any transaction.
func (s *Store) pruneCache(ctx context.Context) (removed int, err error) {
	var refs []string
	err = s.orEmpty(ctx, reading, func(t tx) (err error) {
		refs, err = t.column("SELECT DISTINCT ref FROM installations")
		return err
	})
	if err != nil {
		return 0, err
	}
	var installed []string
	for _, ref := range refs {
		installed = append(installed, s.cached(Package{Ref: ref}.digest()).dir)
	}
	folders, err := os.ReadDir(s.beside("packages"))
	if errors.Is(err, os.ErrNotExist) {
		return 0, nil
	}
	for _, folder := range folders {
		digest, _, _ := strings.Cut(folder.Name(), ".")
		dir := filepath.Join(s.beside("packages"), folder.Name())
		if !folder.IsDir() || slices.Contains(installed, dir) {
			continue
		}
		gone, removeErr := s.cached(digest).remove(ctx, dir)
		if gone {
			removed++
		}
		err = errors.Join(err, removeErr)
	}
	return removed, err
}

// remove deletes one of the package's folders, unless a run uses it.
func (c cached) remove(ctx context.Context, dir string) (gone bool, err error) {
	changing, err := lockFile(ctx, c.lock, unix.LOCK_EX)
	if err != nil {
		return false, err
	}
	defer changing.Release()
	held, err := flock.Open(dir, unix.O_DIRECTORY, unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, os.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer held.Release()
	if dir == c.dir {
		err = os.RemoveAll(c.seal)
	}
	err = errors.Join(err, os.RemoveAll(dir))
	return err == nil, err
}
