package authority

import (
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/postern/postern/internal/authority/bundle"
	"github.com/postern/postern/internal/authority/manifest"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/policy"
)

// Upload is a package that has been read, and may have validation errors. Its files
// are not kept in memory: they are read once for the ref, and again to be stored.
type Upload struct {
	pkg     Package
	reader  account.Account
	files   []storedFile
	refusal Refusal
}

// ReadPackage reads the files that a manifest names, with reader's access. It does
// not touch the store.
func ReadPackage(source policy.Source, reader account.Account) *Upload {
	u := &Upload{pkg: Package{source: source}, reader: reader}
	u.pkg.Manifest, u.refusal = manifest.Read(source)
	_, report := policy.Admit(policy.Input{Package: &source})
	for _, problem := range report.Errors {
		if !slices.Contains(u.refusal, problem) { // the manifest and its policy report the same syntax errors
			u.refusal = append(u.refusal, problem)
		}
	}
	if u.refusal != nil {
		return u
	}
	digest := bundle.NewDigest(source.Data)
	if err := u.list(digest); err != nil {
		u.refusal = u.unreadable(err)
	}
	u.pkg.Ref = u.pkg.Name + "@" + digest.String()
	return u
}

func (u *Upload) unreadable(cause error) Refusal {
	refusal := refuse(code.PathNotFound, "", "cannot read the package's files: %v", cause)
	refusal[0].Place = policy.Place{Path: "/files", File: u.pkg.source.Name}
	return refusal
}

func (u *Upload) openFolder() (root *os.Root, err error) {
	if u.pkg.source.Dir == "" {
		return nil, errors.New("the manifest is not a file in a folder, and there is no working folder")
	}
	err = u.reader.Do(func() error {
		// With os.Root, no symbolic link can lead out of the manifest's folder.
		outer, err := os.OpenRoot(u.pkg.source.Dir)
		if err != nil {
			return err
		}
		defer outer.Close()
		root, err = outer.OpenRoot(u.pkg.Files)
		return err
	})
	return root, err
}

func (u *Upload) list(digest *bundle.Digest) error {
	if u.pkg.Files == "" {
		return nil
	}
	root, err := u.openFolder()
	if err != nil {
		return err
	}
	defer root.Close()
	return u.reader.Do(func() error {
		return bundle.Walk(root, func(file bundle.File, data io.Reader) error {
			sum := sha256.New()
			err := digest.Add(file, io.TeeReader(data, sum))
			u.files = append(u.files, storedFile{file, hexOf(sum)})
			return err
		})
	})
}

// store inserts the files, and refuses if they are no longer those that the ref names.
func (u *Upload) store(t tx) error {
	if u.pkg.Files == "" {
		return nil
	}
	root, err := u.openFolder()
	if err != nil {
		return u.unreadable(err)
	}
	defer root.Close()
	err = t.insertFiles(u.pkg.Ref, u.files, func(n int) (data io.ReadCloser, err error) {
		if err := u.reader.Do(func() error { data, err = bundle.Open(root, u.files[n].File); return err }); err != nil {
			return nil, u.unreadable(err)
		}
		return data, nil
	})
	if errors.Is(err, errChanged) {
		return u.unreadable(errChanged)
	}
	return err
}
