package rootfs

import (
	iofs "io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/fs"
)

// OwnFolders returns the folders in the Home and Scratch steps, and in the root's upper
// layer, by their paths inside. It opens only folders, and follows no link.
func (b *Built) OwnFolders() iofs.FS { return ownFolders{b} }

type ownFolders struct{ *Built }

func (o ownFolders) Open(name string) (iofs.File, error) {
	inside := path.Join("/", name)
	for n, step := range slices.Backward(o.steps) {
		rest, isBelow := strings.CutPrefix(inside+"/", step.Path+"/")
		if !isBelow || step.Kind != fs.Scratch && step.Kind != fs.Home || step.InRoot {
			continue
		}
		return o.openFolder(partName(n)+"/"+rest, inside)
	}
	return o.openFolder(rootPart+"/"+UpperLayer+inside, inside)
}

func (o ownFolders) openFolder(name, inside string) (iofs.File, error) {
	fd, err := openAt(int(o.Scratch().Fd()), name, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, &iofs.PathError{Op: "open", Path: inside, Err: err}
	}
	return os.NewFile(uintptr(fd), inside), nil
}
