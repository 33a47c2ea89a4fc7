package authority

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/authority/bundle"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sys/blocking"
	"github.com/postern/postern/internal/sys/flock"
)

// A package's files are unpacked once on each host, and runs mount that folder:
//
//	STORE.d/packages/DIGEST                  the files; each run that uses them has a shared lock on the folder
//	STORE.d/packages/DIGEST.new              the same, until they have been checked
//	STORE.d/packages/DIGEST.damaged-RANDOM   files that were changed, which live runs may still use
//	STORE.d/seals/DIGEST                     what the files were like when they last matched the digest
//	STORE.d/unpacking/XX                     locked to change any of those, for the digests that end with XX

// cached is one package's place in this host's cache.
type cached struct{ dir, seal, lock string }

func (s *Store) cached(digest string) cached {
	name := strings.Replace(digest, ":", "-", 1)
	return cached{
		dir: s.beside("packages/" + name), seal: s.beside("seals/" + name), lock: s.beside("unpacking/" + name[max(0, len(name)-2):]),
	}
}

// unpacked returns the folder with p's files, or "" if it has none, once manifest
// and files are found to match the ref. The lock keeps the folder from being pruned.
func (s *Store) unpacked(ctx context.Context, p Package) (string, flock.Lock, error) {
	if p.Files == "" {
		if bundle.NewDigest(p.source.Data).String() != p.digest() {
			return "", flock.Lock{}, p.damaged()
		}
		return "", flock.Lock{}, nil
	}
	c := s.cached(p.digest())
	held, err := blocking.Call(ctx, func() (flock.Lock, error) {
		if held, sealed := c.useSealed(p); sealed {
			return held, nil
		}
		changing, err := lockFile(ctx, c.lock, unix.LOCK_EX)
		if err != nil {
			return flock.Lock{}, err
		}
		defer changing.Release()
		if held, sealed := c.useSealed(p); sealed { // another call may have been quicker
			return held, nil
		}
		if err := s.repair(ctx, p, c); err != nil {
			return flock.Lock{}, err
		}
		return c.use()
	}, flock.Lock.Release)
	return c.dir, held, err
}

func (c cached) use() (flock.Lock, error) { return flock.Open(c.dir, unix.O_DIRECTORY, unix.LOCK_SH) }

func (c cached) useSealed(p Package) (_ flock.Lock, sealed bool) {
	held, err := c.use()
	if err != nil {
		return held, false
	}
	seal, _ := os.ReadFile(c.seal) // an empty one does not hold
	if !bundle.Seal(seal).Holds(c.dir, p.source.Data, p.digest()) || !isAt(held.File, c.dir) {
		held.Release()
		return flock.Lock{}, false
	}
	return held, true
}

// isAt is false for a folder that was replaced between its opening and its locking.
func isAt(opened *os.File, dir string) bool {
	was, err := opened.Stat()
	is, nowErr := os.Stat(dir)
	return err == nil && nowErr == nil && os.SameFile(was, is)
}

// repair reads the files, and unpacks them anew if they do not match.
func (s *Store) repair(ctx context.Context, p Package, c cached) error {
	intact, seal, err := p.isIn(c.dir)
	if err == nil && !intact {
		seal, err = s.replace(ctx, p, c.dir)
	}
	if err == nil && os.MkdirAll(filepath.Dir(c.seal), 0o700) == nil {
		_ = os.WriteFile(c.seal, seal, 0o600) // without it, the next call is only slower
	}
	return err
}

func (p Package) damaged() Refusal {
	return refuse(code.DigestMismatch, "restore the store from a backup", "the stored package no longer matches %s", p.Ref)
}

func (p Package) isIn(dir string) (bool, bundle.Seal, error) {
	intact, seal, err := bundle.Matches(dir, p.source.Data, p.digest())
	if err != nil {
		return false, nil, fmt.Errorf("cannot check the package's files in %s: %w", dir, err)
	}
	return intact, seal, nil
}

// replace puts p's files at dir. What was there is moved aside, as a run may have it mounted.
func (s *Store) replace(ctx context.Context, p Package, dir string) (bundle.Seal, error) {
	fresh := dir + ".new"
	defer os.RemoveAll(fresh)
	if err := s.unpack(ctx, p.Ref, fresh); err != nil {
		return nil, err
	}
	intact, seal, err := p.isIn(fresh)
	if err != nil {
		return nil, err
	} else if !intact {
		return nil, p.damaged()
	}
	if err := os.Rename(dir, dir+".damaged-"+rand.Text()); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	return seal, os.Rename(fresh, dir)
}
