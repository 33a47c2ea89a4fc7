package authority

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/bundle"
	"github.com/postern/postern/internal/manifest"
	"github.com/postern/postern/policy"
)

// Package is a registered tool.
type Package struct {
	Ref      string `json:"ref"`
	Reviewed bool   `json:"reviewed"`
	*manifest.Manifest

	source policy.Source
}

// mayBeUnrestricted takes the word of both the package and whoever registered it.
func (p Package) mayBeUnrestricted() bool { return p.Reviewed && p.Eligible }

func (p Package) digest() string {
	_, digest, _ := strings.Cut(p.Ref, "@")
	return digest
}

// Upload is a package that has been read, and perhaps found wanting.
type Upload struct {
	pkg     Package
	files   []bundle.File
	refusal Refusal
}

// ReadPackage reads the files that a manifest names. It does not touch the
// store, so it can be done with less access.
func ReadPackage(source policy.Source) *Upload {
	u := &Upload{pkg: Package{source: source}}
	u.pkg.Manifest, u.refusal = manifest.Read(source)
	_, report := policy.Admit(policy.Input{Package: &source})
	for _, problem := range report.Errors {
		if !slices.Contains(u.refusal, problem) { // both find what is wrong with the syntax
			u.refusal = append(u.refusal, problem)
		}
	}
	if u.refusal != nil {
		return u
	}
	digest := bundle.NewDigest(source.Data)
	if err := u.readFiles(digest); err != nil {
		u.refusal = refuse("PATH_NOT_FOUND", "", "cannot read the package's files: %v", err)
		u.refusal[0].Place = policy.Place{Path: "/files", File: source.Name}
	}
	u.pkg.Ref = u.pkg.Name + "@" + digest.String()
	return u
}

func (u *Upload) readFiles(digest *bundle.Digest) error {
	if u.pkg.Files == "" {
		return nil
	}
	// Through a root, no link can lead out of the manifest's folder.
	outer, err := os.OpenRoot(u.pkg.source.Dir)
	if err != nil {
		return err
	}
	defer outer.Close()
	root, err := outer.OpenRoot(u.pkg.Files)
	if err != nil {
		return err
	}
	defer root.Close()
	return bundle.Walk(root, func(file bundle.File) {
		digest.Add(file)
		file.Data = append([]byte{}, file.Data...)
		u.files = append(u.files, file)
	})
}

// AddPackage registers a package, which grants nothing. Adding one again changes
// nothing, except that it can be marked as reviewed.
func (s *Store) AddPackage(actor string, u *Upload, reviewed bool) (Package, error) {
	p := u.pkg
	a := &act{actor: actor, action: "package.add", subject: p.source.Name}
	err := s.change(a, func(t tx) error {
		if u.refusal != nil {
			return u.refusal
		}
		known, err := t.pkg(p.Ref)
		p.Reviewed = reviewed || known.Reviewed
		a.subject, a.after = p.Ref, p
		if err == nil {
			a.before = known
			return t.exec("UPDATE packages SET reviewed = $1, eligible = $2 WHERE ref = $3", bit(p.Reviewed), bit(p.mayBeUnrestricted()), p.Ref)
		} else if _, absent := errors.AsType[Refusal](err); !absent {
			return err
		}
		err = t.exec("INSERT INTO packages VALUES ($1, $2, $3, $4)", p.Ref, p.source.Data, bit(p.Reviewed), bit(p.mayBeUnrestricted()))
		for n, file := range u.files {
			if err == nil {
				err = t.exec("INSERT INTO package_files VALUES ($1, $2, $3, $4, $5)", p.Ref, n, file.Path, string(file.Kind), file.Data)
			}
		}
		return err
	})
	return p, err
}

func bit(set bool) int {
	if set {
		return 1
	}
	return 0
}

func (t tx) pkg(ref string) (p Package, err error) {
	p.source.Name = ref
	if err := t.QueryRow("SELECT ref, reviewed, manifest FROM packages WHERE ref = $1", ref).Scan(&p.Ref, &p.Reviewed, &p.source.Data); err != nil {
		return p, notFound(err, "package", ref)
	}
	var problems []policy.Problem
	if p.Manifest, problems = manifest.Read(p.source); problems != nil {
		return p, fmt.Errorf("the manifest of %s is damaged: %s", ref, problems[0].Message)
	}
	return p, nil
}

// Package returns one by its ref.
func (s *Store) Package(ref string) (p Package, err error) {
	err = s.read(func(t tx) error { p, err = t.pkg(ref); return err })
	return p, err
}

// Packages lists them by ref.
func (s *Store) Packages() ([]Package, error) {
	return list(s, tx.pkg, "SELECT ref FROM packages ORDER BY ref")
}

// unpacked returns the folder with p's files, or "" if it has none, once manifest
// and files are found to match the ref. The folder is only a cache.
func (s *Store) unpacked(ctx context.Context, p Package) (string, error) {
	damaged := refuse("DIGEST_MISMATCH", "restore the store from a backup", "the stored package no longer matches %s", p.Ref)
	if p.Files == "" {
		if bundle.NewDigest(p.source.Data).String() != p.digest() {
			return "", damaged
		}
		return "", nil
	}
	dir := s.beside(filepath.Join("packages", strings.Replace(p.digest(), ":", "-", 1)))
	matches := func() bool { return bundle.Matches(dir, p.source.Data, p.digest()) }
	if matches() {
		return dir, nil
	}
	return dir, s.transact(ctx, unix.LOCK_EX, func(t tx) error {
		if matches() { // another call was quicker
			return nil
		}
		if err := t.unpack(p.Ref, dir); err != nil {
			return err
		}
		if !matches() {
			return damaged
		}
		return nil
	})
}

// unpack need not be atomic: what it leaves half-done does not match the digest.
func (t tx) unpack(ref, dir string) error {
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o700), os.Chmod(dir, 0o755)); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	var file bundle.File
	return t.each("SELECT path, kind, content FROM package_files WHERE ref = $1 ORDER BY sequence", []any{ref},
		[]any{&file.Path, &file.Kind, &file.Data}, func() error { return bundle.Write(root, file) })
}
