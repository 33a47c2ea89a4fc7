package authority

import (
	"errors"
	"fmt"
	"strings"

	"github.com/postern/postern/internal/authority/manifest"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/policy"
)

// Package is a registered tool.
type Package struct {
	Ref      string `json:"ref"`
	Reviewed bool   `json:"reviewed"`
	*manifest.Manifest

	source policy.Source
}

// mayBeUnrestricted needs both the manifest to allow it and the package to be marked as reviewed.
func (p Package) mayBeUnrestricted() bool { return p.Reviewed && p.Eligible }

func (p Package) digest() string {
	_, digest, _ := strings.Cut(p.Ref, "@")
	return digest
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
		if _, absent := errors.AsType[Refusal](err); err != nil && !absent {
			return err
		}
		if reviewed && !known.Reviewed {
			if err := t.checkMayReview(p.Ref); err != nil {
				return err
			}
		}
		if err == nil {
			a.before = known
			return t.exec("UPDATE packages SET reviewed = $1, eligible = $2 WHERE ref = $3", bit(p.Reviewed),
				bit(p.mayBeUnrestricted()), p.Ref)
		}
		err = t.exec("INSERT INTO packages (ref, manifest, reviewed, eligible) VALUES ($1, $2, $3, $4)",
			p.Ref, p.source.Data, bit(p.Reviewed), bit(p.mayBeUnrestricted()))
		if err != nil {
			return err
		}
		return u.store(t)
	})
	return p, err
}

// RemovePackage deletes a package that is not installed, and returns it as it was. Its files stay until they are pruned.
func (s *Store) RemovePackage(actor, ref string) (p Package, err error) {
	a := &act{actor: actor, action: "package.remove", subject: ref}
	err = s.change(a, func(t tx) error {
		if err := t.checkOperator("remove a package"); err != nil {
			return err
		}
		if p, err = t.pkg(ref); err != nil {
			return err
		}
		a.before = p
		users, err := t.column("SELECT id FROM installations WHERE ref = $1 ORDER BY id LIMIT 5", ref)
		if err != nil {
			return err
		}
		if len(users) > 0 {
			return refuse(code.InUse, "remove or upgrade each of its installations first",
				"%s is still installed, for example as %s", ref, strings.Join(users, ", "))
		}
		return t.exec("DELETE FROM packages WHERE ref = $1", ref)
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
	err = t.row("SELECT ref, reviewed, manifest FROM packages WHERE ref = $1", ref).
		Scan(&p.Ref, &p.Reviewed, &p.source.Data)
	if err != nil {
		return p, notFound(err, "package", ref)
	}
	var problems []policy.Problem
	p.Manifest, problems = manifest.ReadStored(p.source)
	if problems != nil {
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
