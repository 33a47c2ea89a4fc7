package harness

import (
	"encoding/base64"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/postern/postern/integration/internal/lab"
	"github.com/postern/postern/integration/internal/oci"
)

const imagesVariable = "POSTERN_IMAGES="

// UseImages gives the test an image cache of its own, and returns its path, which does not exist yet.
// Call it after choosing the caller.
func (h *Host) UseImages() string { return h.imagesIn(h.Folder()) }

func (h *Host) imagesIn(folder string) string {
	if h.User != nil {
		h.Must(os.Chown(folder, int(h.User.Uid), int(h.User.Gid)))
	}
	h.Env = append(h.Env, imagesVariable+folder+"/images")
	return folder + "/images"
}

// ShareImages gives a test with no cache of its own the lab's cache for its user, so that an image is unpacked once.
func (h *Host) ShareImages() {
	if slices.ContainsFunc(h.Env, func(v string) bool { return strings.HasPrefix(v, imagesVariable) }) {
		return
	}
	folder := Lab.Dir + "/cache"
	if h.User != nil {
		folder += fmt.Sprint(h.User.Uid)
	}
	h.Must(os.MkdirAll(folder, 0o755))
	h.imagesIn(folder)
}

// Layout writes an image to a new folder.
func (h *Host) Layout(image oci.Image) oci.Layout {
	h.Helper()
	h.ShareImages()
	layout, err := image.Write(h.Folder())
	h.Must(err)
	return layout
}

// Image writes an image, and returns the flag that runs it.
func (h *Host) Image(image oci.Image) string {
	h.Helper()
	return "--image " + h.Layout(image).Ref()
}

// Static describes an image of busybox alone.
func (h *Host) Static() oci.Image {
	h.Helper()
	image, err := oci.Static()
	h.Must(err)
	return image
}

// Musl describes an image whose program `fetch HOST` is linked to musl.
func (h *Host) Musl() oci.Image {
	h.Helper()
	image, err := oci.Musl(h.Folder())
	h.Must(err)
	return image
}

var debian = sync.OnceValues(func() (oci.Layout, error) {
	roots, err := os.ReadFile(lab.CABundle)
	if err != nil {
		return oci.Layout{}, err
	}
	image, err := oci.Debian(string(roots))
	if err != nil {
		return oci.Layout{}, err
	}
	return image.Write(Lab.Dir + "/debian")
})

// DebianLayout is [oci.Debian], trusting the lab's authority. It is written once, so do not change it.
func (h *Host) DebianLayout() oci.Layout {
	h.Helper()
	h.ShareImages()
	layout, err := debian()
	h.Must(err)
	return layout
}

// Debian returns the flag that runs [Host.DebianLayout].
func (h *Host) Debian() string {
	h.Helper()
	return "--image " + h.DebianLayout().Ref()
}

// Registry is a registry that runs until its test ends.
type Registry struct {
	*oci.Registry
	h *Host
}

// Registry starts an empty registry.
func (h *Host) Registry(auth oci.Auth) Registry {
	h.Helper()
	registry, err := oci.StartRegistry(Lab, h.Folder(), auth)
	h.Must(err)
	h.Cleanup(registry.Stop)
	return Registry{registry, h}
}

// Add pushes a layout as REPOSITORY:TAG, and returns it as a value of --image.
func (r Registry) Add(layout oci.Layout, name string) string {
	r.h.Helper()
	ref, err := r.Push(layout, name)
	r.h.Must(err)
	return ref
}

// Login does what `docker login` does, for the test's next programs. It returns the file.
func (r Registry) Login(password string) string {
	dir := r.h.Folder()
	r.h.Env = append(r.h.Env, "DOCKER_CONFIG="+dir)
	return r.h.Write(dir+"/config.json",
		fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, r.Name, base64.StdEncoding.EncodeToString([]byte(oci.User+":"+password))))
}
