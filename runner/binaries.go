package runner

import (
	"fmt"
	"slices"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/network/owner"
	"github.com/postern/postern/policy"
)

// prepareBinaries waits for the root if grants with a binary need it before the command
// starts. A writable root is always opened then, as an update may add such a grant.
func (r *run) prepareBinaries() (image *owner.Image, err error) {
	hasBinary := func(grant policy.Entry) bool { return grant.Binary != "" }
	if r.hasRoot() || slices.ContainsFunc(r.Policy.Network.Grants(), hasBinary) {
		err = r.awaitRoot()
	}
	if err != nil || !r.hasRoot() {
		return nil, err
	}
	var placed []string
	for _, step := range r.layout.Steps {
		if step.Kind != fs.Pinned || !step.Writable { // Such a pin leaves the folder as it was.
			placed = append(placed, step.Path)
		}
	}
	if image, err = owner.OpenImage(r.container.PID, r.root.dir, placed); err != nil {
		return nil, fmt.Errorf("open the root for grants with a binary: %w", err)
	}
	r.onEnd(image.Close)
	return image, nil
}
