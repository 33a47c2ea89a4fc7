package runner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sandbox/rootfs"
	"github.com/postern/postern/policy"
)

// checkOverlays refuses a folder with a mount below it. An overlay would show an
// empty folder there, or without root could not be made.
func (r *run) checkOverlays() error {
	overlays := slices.DeleteFunc(slices.Clone(r.layout.Steps), func(step fs.Step) bool { return step.Kind != fs.Overlay })
	if len(overlays) == 0 {
		return nil
	}
	if len(overlays) > rootfs.MaxOverlays {
		return policy.Problem{Code: code.TooLarge, Message: fmt.Sprintf("a run can have at most %d overlays", rootfs.MaxOverlays)}
	}
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return err
	}
	var refused problems
	for _, step := range overlays {
		below := slices.IndexFunc(mounts, func(m *mountinfo.Info) bool { return strings.HasPrefix(m.Mountpoint, step.Source+"/") })
		if below >= 0 {
			refused = append(refused, policy.Problem{
				Place: step.At, Code: code.HostUnsupported,
				Message: fmt.Sprintf("%s cannot be an overlay, as %s is mounted below it", step.Source, mounts[below].Mountpoint),
				Hint:    "make overlays of the folders inside it that have no mount below them, and show the rest with --read",
			})
		}
	}
	return refused.orNil()
}
