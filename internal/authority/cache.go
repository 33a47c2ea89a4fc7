package authority

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/postern/postern/internal/authority/bundle"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sys/blocking"
)

// A package's files are unpacked once, and runs mount that folder:
//
//	STORE.d/packages/DIGEST                  the files
//	STORE.d/packages/DIGEST.new              the same, until they have been checked
//	STORE.d/packages/DIGEST.damaged-RANDOM   files that were changed, which live runs may still use

// unpacked returns the folder with p's files, or "" if it has none, once manifest
// and files are found to match the ref. The folder is only a cache.
func (s *Store) unpacked(ctx context.Context, p Package) (string, error) {
	if p.Files == "" {
		if bundle.NewDigest(p.source.Data).String() != p.digest() {
			return "", p.damaged()
		}
		return "", nil
	}
	dir := s.beside(filepath.Join("packages", strings.Replace(p.digest(), ":", "-", 1)))
	intact, err := blocking.Call(ctx, func() (bool, error) { return p.isIn(dir) }, nil)
	if intact || err != nil {
		return dir, err
	}
	return dir, s.transact(ctx, writing, func(t tx) error {
		if intact, err := p.isIn(dir); intact || err != nil { // another call may have been quicker
			return err
		}
		return t.replace(p, dir)
	})
}

func (p Package) damaged() Refusal {
	return refuse(code.DigestMismatch, "restore the store from a backup", "the stored package no longer matches %s", p.Ref)
}

func (p Package) isIn(dir string) (bool, error) {
	intact, err := bundle.Matches(dir, p.source.Data, p.digest())
	if err != nil {
		return false, fmt.Errorf("cannot check the package's files in %s: %w", dir, err)
	}
	return intact, nil
}

// replace puts p's files at dir. What was there is moved aside, as a run may have it mounted.
func (t tx) replace(p Package, dir string) error {
	fresh := dir + ".new"
	defer os.RemoveAll(fresh)
	if err := t.unpack(p.Ref, fresh); err != nil {
		return err
	}
	if intact, err := p.isIn(fresh); err != nil {
		return err
	} else if !intact {
		return p.damaged()
	}
	if err := os.Rename(dir, dir+".damaged-"+rand.Text()); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return os.Rename(fresh, dir)
}

func (t tx) unpack(ref, dir string) error {
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o700), os.Chmod(dir, 0o755)); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	var row int64
	var file bundle.File
	write := func(_ int64, data io.Reader) error { return bundle.Write(root, file, data) }
	return t.each("SELECT rowid, path, kind FROM package_files WHERE ref = $1 ORDER BY sequence", []any{ref},
		[]any{&row, &file.Path, &file.Kind}, func() error { return t.readContent("package_files", row, write) })
}
