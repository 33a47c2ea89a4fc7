package rootfs

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/fs"
)

// Built is the runner's access to a sandbox's own files. It works after the
// sandbox has ended, and sees none of the mounts that were on top of them.
type Built struct {
	steps []fs.Step
	// files are those that Build returned: the scratch space, then each overlay.
	files []*os.File
}

// MaxOverlays keeps the descriptors that the stage sends within its socket's buffer.
const MaxOverlays = 64

// ReceiveBuilt calls receive for each file that Build returned for these steps.
func ReceiveBuilt(steps []fs.Step, receive func() (*os.File, error)) (*Built, error) {
	b, count := &Built{steps: steps}, 1
	for _, step := range steps {
		if step.Kind == fs.Overlay {
			count++
		}
	}
	for range count {
		file, err := receive()
		if err != nil {
			b.Close()
			return nil, err
		}
		b.files = append(b.files, file)
	}
	return b, nil
}

// Scratch returns the top of the tmpfs that all scratch folders and upper layers
// share, as an O_PATH descriptor.
func (b *Built) Scratch() *os.File { return b.files[0] }

// Open opens the folder of steps[n]: a Scratch or Home folder, or an Overlay's upper layer.
func (b *Built) Open(n int) (*os.File, error) { return b.open(n, unix.O_RDONLY) }

// Upper returns the upper layer of the Overlay of steps[n] as an O_PATH descriptor,
// which works whatever mode the command has given it.
func (b *Built) Upper(n int) (*os.File, error) { return b.open(n, unix.O_PATH) }

func (b *Built) open(n, flags int) (*os.File, error) {
	name := partName(n)
	if b.steps[n].Kind == fs.Overlay {
		name += "/" + UpperLayer
	}
	fd, err := openAt(int(b.Scratch().Fd()), name, flags|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: b.steps[n].Path, Err: err}
	}
	return os.NewFile(uintptr(fd), b.steps[n].Path), nil
}

// Merged returns the Overlay of steps[n] as the command left it, as an O_PATH descriptor.
func (b *Built) Merged(n int) *os.File {
	position := 1
	for _, step := range b.steps[:n] {
		if step.Kind == fs.Overlay {
			position++
		}
	}
	return b.files[position]
}

// Close frees the scratch space, once the sandbox has ended too.
func (b *Built) Close() {
	for _, file := range b.files {
		file.Close()
	}
}

// partName is the name, in the scratch space, of the folder for the nth step.
func partName(n int) string { return "step" + strconv.Itoa(n) }
