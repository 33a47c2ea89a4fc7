package runner

import (
	"fmt"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/network/owner"
)

// prepareBinaries waits for the root if grants with a binary need it before the command
// starts. A writable root is always opened then, as an update may add such a grant.
func (r *run) prepareBinaries() (image *owner.Image, err error) {
	if r.hasRoot() || r.grantsBinaries() {
		err = r.awaitRoot()
	}
	if err != nil || !r.hasRoot() {
		return nil, err
	}
	var placed []string
	for _, step := range r.layout.Steps {
		if !step.InRoot && (step.Kind != fs.Pinned || !step.Writable) { // The others leave the folder as it was.
			placed = append(placed, step.Path)
		}
	}
	if image, err = owner.OpenImage(r.container.PID, r.root.files.Dir, placed); err != nil {
		return nil, fmt.Errorf("open the root for grants with a binary: %w", err)
	}
	r.onEnd(image.Close)
	return image, nil
}
