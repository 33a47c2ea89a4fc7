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

// rootPart is the first name that a builder gives out, which is the root folder's.
const rootPart = "1"

// OwnFolders returns the folders of the root, of home and of the scratch steps, by
// their paths inside. It opens only folders, and follows no link.
func (b *Built) OwnFolders() iofs.FS { return ownFolders{b} }

type ownFolders struct{ *Built }

func (o ownFolders) Open(name string) (iofs.File, error) {
	inside := path.Join("/", name)
	part := rootPart + inside
	for n, step := range slices.Backward(o.steps) {
		rest, isBelow := strings.CutPrefix(inside+"/", step.Path+"/")
		if !isBelow {
			continue
		}
		if step.Kind != fs.Scratch && step.Kind != fs.Home {
			return nil, &iofs.PathError{Op: "open", Path: inside, Err: iofs.ErrNotExist}
		}
		part = partName(n) + "/" + rest
		break
	}
	fd, err := openAt(int(o.Scratch().Fd()), part, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, &iofs.PathError{Op: "open", Path: inside, Err: err}
	}
	return os.NewFile(uintptr(fd), inside), nil
}
