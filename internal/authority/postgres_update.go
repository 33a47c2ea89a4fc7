package authority

import (
	"errors"
	"time"

	"github.com/postern/postern/internal/authority/manifest"
	"github.com/postern/postern/policy"
)

// update is an installation as a keeper hands it to a run, which admits it by itself.
type update struct {
	// Stamp is the installation's, and Read the database's time when it was read.
	Stamp string
	Read  time.Time
	// Refusal is set if the installation is gone.
	Refusal Refusal
	Content content
}

// content is all that admission reads of an Installation, as plain data.
type content struct {
	// Installation has only its exported fields, and no additions.
	Installation             Installation
	Additions, Manifest      []byte
	Reviewed                 bool
	Ceiling, PlatformCeiling []byte
}

func contentOf(i Installation) content {
	c := content{
		Manifest: i.pkg.source.Data, Reviewed: i.pkg.Reviewed, Ceiling: i.workspace.ceiling, PlatformCeiling: i.workspace.platformCeiling,
	}
	if len(i.Additions) > 0 {
		c.Additions = i.Additions.asFile(i.ID).Data
	}
	i.Additions, i.pkg, i.workspace = nil, Package{}, Workspace{}
	c.Installation = i
	return c
}

// fill takes the results of tx.installation, and returns a failure of the store.
func (u *update) fill(i Installation, err error) error {
	if err == nil {
		u.Content = contentOf(i)
	} else if !errors.As(err, &u.Refusal) {
		return err
	}
	return nil
}

func (u *update) installation() (*Installation, error) {
	if u.Refusal != nil {
		return nil, u.Refusal
	}
	c, i := u.Content, u.Content.Installation
	i.workspace = Workspace{Name: i.Workspace, ceiling: c.Ceiling, platformCeiling: c.PlatformCeiling}
	i.pkg = Package{Ref: i.Ref, Reviewed: c.Reviewed, source: policy.Source{Name: i.Ref, Data: c.Manifest}}
	var problems []policy.Problem
	if i.pkg.Manifest, problems = manifest.ReadStored(i.pkg.source); problems != nil {
		return nil, Refusal(problems)
	}
	if c.Additions != nil {
		added, report := policy.Admit(policy.Input{File: &policy.Source{Name: "the additions of " + i.ID, Data: c.Additions}})
		if !report.Valid {
			return nil, Refusal(report.Errors)
		}
		i.Additions = added.Network.Grants()
	}
	return &i, nil
}
