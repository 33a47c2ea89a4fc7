package authority

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/postern/postern/internal/authority/manifest"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sys/blocking"
	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/policy"
)

// bind puts the call's folders in its policy, where the runner plans them as it does those of --mount.
func (c *Session) bind(ctx context.Context, m *manifest.Manifest) error {
	binds := c.request.Binds
	if len(m.Mounts)+len(binds) == 0 {
		return nil
	}
	if err := checkBinds(m, binds).orNil(); err != nil {
		return err
	}
	bound := *c.Policy
	files := &bound.Filesystem
	lists := map[string]*[]policy.Path{
		manifest.AccessRead: &files.Read, manifest.AccessWrite: &files.Write, manifest.AccessOverlay: &files.Overlay,
	}
	for _, name := range slices.Sorted(maps.Keys(binds)) {
		if err := c.checkFolder(ctx, binds[name]); err != nil {
			return Refusal{{Place: bindPlace(name), Code: code.PathNotFound, Message: "cannot bind " + name + ": " + err.Error()}}
		}
		list := lists[m.Mounts[name].Access]
		*list = append(*list, policy.Path{Name: binds[name], Target: m.Mounts[name].At, At: bindPlace(name)})
	}
	files.Workdir = policy.Path{Name: m.Workdir}
	c.Policy = &bound
	return nil
}

func bindPlace(name string) policy.Place { return policy.Place{Path: "/bind/" + name, Flag: "--bind"} }

// checkBinds requires a folder for exactly the mounts that the package declares.
func checkBinds(m *manifest.Manifest, binds map[string]string) (refusal Refusal) {
	declared := slices.Sorted(maps.Keys(m.Mounts))
	for _, name := range declared {
		if _, bound := binds[name]; !bound {
			refusal = append(refusal, policy.Problem{
				Place: bindPlace(name), Code: code.Required,
				Message: "the package needs a folder for its mount " + name, Hint: "add --bind " + name + "=DIR",
			})
		}
	}
	hint := "it declares none"
	if len(declared) > 0 {
		hint = "it declares " + strings.Join(declared, ", ")
	}
	for _, name := range slices.Sorted(maps.Keys(binds)) {
		if !slices.Contains(declared, name) {
			refusal = append(refusal, policy.Problem{
				Place: bindPlace(name), Code: code.UnknownField, Message: "the package has no mount " + document.Quote(name), Hint: hint,
			})
		}
	}
	return refusal
}

// checkFolder keeps a misspelt name from becoming a new, empty workspace, as it would with --write.
func (c *Session) checkFolder(ctx context.Context, dir string) error {
	info, err := blocking.Call(ctx, func() (info os.FileInfo, err error) {
		err = c.request.Invoker.Do(func() error { info, err = os.Stat(dir); return err })
		return info, err
	}, nil)
	if err == nil && !info.IsDir() {
		return errors.New(dir + " is not a folder")
	}
	return err
}
