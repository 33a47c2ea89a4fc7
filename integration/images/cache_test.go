//go:build integration

package images

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/oci"
)

// cachedImage is a row of `postern image list`.
type cachedImage struct {
	Name, Image, Digest string
	UID                 int
	Bytes               int64
	InUse               bool
}

const cacheFormat = "/postern-images-v1"

func imageCommand(h *harness.Host, args ...string) []cachedImage {
	h.Helper()
	return harness.Decode[[]cachedImage](h.Postern(slices.Concat([]string{"image"}, args, []string{"--json"})...).Exits(0))
}

// expectCached checks the names that `postern image list` shows.
func expectCached(h *harness.Host, want ...string) {
	h.Helper()
	var names []string
	for _, image := range imageCommand(h, "list") {
		names = append(names, image.Name)
	}
	if slices.Sort(want); !slices.Equal(names, want) {
		h.Errorf("want %q in the cache, got %q", want, names)
	}
}

// expectOnDisk checks how many images the cache has, and that it has nothing unfinished.
func expectOnDisk(h *harness.Host, cache string, images int) {
	h.Helper()
	for pattern, want := range map[string]int{"/images/*": images, "/work/*": 0, "/names/*.new": 0} {
		if found, _ := filepath.Glob(cache + cacheFormat + pattern); len(found) != want {
			h.Errorf("want %d of %s, got %q", want, pattern, found)
		}
	}
}

// saying is an image in which `cat /which` prints text.
func saying(h *harness.Host, text string) oci.Image { return h.Static().With(oci.File("which", text)) }

func imageOf(o harness.Outcome) string { return harness.Decode[struct{ Image string }](o).Image }

func TestPullListRemoveAndPrune(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		cache := h.UseImages()
		expectCached(h)
		imageCommand(h, "prune")
		if h.Exists(cache) {
			h.Error("listing or pruning created the cache")
		}
		one, two := h.Layout(saying(h, "one")), h.Layout(saying(h, "two"))
		pinned := "oci:" + one.Dir + "@" + one.Manifest.Digest
		h.Run("--pull never --image "+one.Ref(), "true").Refused("IMAGE_NOT_FOUND")
		h.Postern("image", "pull", one.Ref()).Prints(pinned)
		h.Run("--pull never --image "+one.Ref(), "cat", "/which").Prints("one")
		h.Run("--pull never --image "+pinned, "cat", "/which").Prints("one")
		h.Run("--image "+two.Ref(), "cat", "/which").Prints("two")
		expectCached(h, one.Ref(), two.Ref())
		h.Postern("image", "list").Says("NAME", one.Ref(), one.Manifest.Digest)
		h.Exec("stat", "-c", "%a", cache, cache+cacheFormat).Prints("700\n700")

		if removed := imageCommand(h, "remove", pinned); len(removed) != 1 || removed[0].Name != one.Ref() || removed[0].Bytes < 1000 {
			h.Errorf("removed %+v", removed)
		}
		h.Postern("image", "remove", one.Ref(), "--json").Exits(1).Says("IMAGE_NOT_FOUND")
		imageCommand(h, "prune", "--unused-for", "1h")
		expectCached(h, two.Ref())
		expectOnDisk(h, cache, 1)
		imageCommand(h, "prune")
		expectCached(h)
		expectOnDisk(h, cache, 0)
	})
}

func TestMistakesAboutTheCacheAreNamed(t *testing.T) {
	h := harness.New(t)
	cache := h.UseImages()
	flag := h.Image(h.Static())
	h.Run(flag+" --pull sometimes", "true").Refused("INVALID_VALUE").Says("missing, always or never")
	h.Run("--pull always", "true").Refused("INVALID_VALUE").Says("no image")
	h.Postern("image", "pull", "Not An Image", "--json").Exits(1).Says("INVALID_VALUE")
	h.Postern("image", "pull", "oci:absent", "--json").Exits(1).Says("IMAGE_NOT_FOUND", h.Path("absent"))
	h.Postern("image", "prune", "--unused-for", "long").Exits(2).Says("720h")
	h.Run(flag, "true").Exits(0)

	// Someone else could have put an image in either of these.
	h.Must(os.Chmod(cache+cacheFormat, 0o777))
	h.Run(flag, "true").Refused("HOST_UNSUPPORTED").Says("mode 0700")
	h.Must(os.Chmod(cache+cacheFormat, 0o700))
	h.Must(os.Chown(cache+cacheFormat, harness.Someone, 0))
	h.Run(flag, "true").Refused("HOST_UNSUPPORTED").Says("must belong to user 0")

	private := h.Folder()
	h.Must(os.Chmod(private, 0o700))
	h.Must(os.RemoveAll(cache + cacheFormat))
	h.Must(os.Symlink(private, cache+cacheFormat))
	h.Run(flag, "true").Refused("HOST_UNSUPPORTED")
	h.Exec("ls", "-A", private).Prints("")
}

func TestTheResultNamesTheImage(t *testing.T) {
	h := harness.New(t)
	layout := h.Layout(h.Static())
	want := "oci:" + layout.Dir + "@" + layout.Manifest.Digest
	live := h.Idle("--log log --image " + layout.Ref())
	h.Postern("inspect", live.ID).Says("Image:", want)
	live.Wait().Exits(0)
	h.FitsSchema("result", h.Read(live.File))
	h.Exec("grep", "-cF", `"image":"`+want+`"`, "log").Prints("1")
	if got := imageOf(h.Exec("cat", live.File)); got != want {
		t.Errorf("want the image %s, got %q", want, got)
	}
}

func TestPullSaysWhenTheRegistryIsAsked(t *testing.T) {
	h := harness.New(t)
	h.UseImages()
	registry := h.Registry(oci.Open)
	first := h.Layout(saying(h, "first"))
	ref := registry.Add(first, "app:v1")
	pinned := registry.Name + "/app@" + first.Manifest.Digest
	h.Run("--image "+ref, "cat", "/which").Prints("first")
	registry.Add(h.Layout(saying(h, "second")), "app:v1")

	before := len(registry.Requests())
	for _, flags := range []string{ref, pinned, ref + " --pull missing", ref + " --pull never"} {
		h.Run("--image "+flags, "cat", "/which").Prints("first")
	}
	if asked := registry.Requests()[before:]; len(asked) > 0 {
		t.Errorf("a cached image caused %q", asked)
	}
	h.Run("--pull always --image "+ref, "cat", "/which").Prints("second")
	registry.Stop()
	h.Run("--image "+ref, "cat", "/which").Prints("second")
	h.Run("--image "+pinned, "cat", "/which").Prints("first")
	h.Run("--pull always --image "+ref, "true").Refused("IMAGE_UNAVAILABLE")
	expectCached(h, ref, pinned)
}

func TestALocalImageIsReadAgainWhenItChanges(t *testing.T) {
	h := harness.New(t)
	h.UseImages()
	layout := h.Layout(saying(h, "first"))
	flag := "--image " + layout.Ref()
	h.Run(flag, "cat", "/which").Prints("first")
	_, err := saying(h, "second").Write(layout.Dir)
	h.Must(err)
	h.Run(flag+" --pull never", "cat", "/which").Prints("first")
	h.Run(flag, "cat", "/which").Prints("second")
	h.Must(os.RemoveAll(layout.Dir))
	h.Run(flag, "cat", "/which").Prints("second")
}

func TestManyFirstCallsPullOnce(t *testing.T) {
	h := harness.New(t)
	cache := h.UseImages()
	registry := h.Registry(oci.Open)
	layout := h.Layout(saying(h, "hello"))
	refs := []string{registry.Add(layout, "app:v1"), registry.Add(layout, "app:v2")}
	before := len(registry.Requests())
	var calls sync.WaitGroup
	for n := range 8 {
		calls.Go(func() { h.Run("--image "+refs[n%2], "cat", "/which").Prints("hello") })
	}
	calls.Wait()
	asked := strings.Join(registry.Requests()[before:], "\n")
	for _, once := range []string{"manifests/v1", "manifests/v2", layout.Layers[0].Digest} {
		if n := strings.Count(asked, once); n != 1 {
			t.Errorf("%s was asked for %d times:\n%s", once, n, asked)
		}
	}
	expectOnDisk(h, cache, 1)
}

func TestAnImageInUseIsNeverRemoved(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		cache := h.UseImages()
		ref := h.Layout(saying(h, "kept")).Ref()
		h.Postern("image", "pull", ref).Exits(0)
		live := h.Start("--image "+ref, "sh", "-c", "echo ready; read line; cat /which")
		h.Postern("image", "remove", ref, "--json").Exits(1).Says("IN_USE")
		if removed, listed := imageCommand(h, "prune"), imageCommand(h, "list"); len(removed) > 0 || len(listed) != 1 || !listed[0].InUse {
			h.Errorf("pruned %+v, and left %+v", removed, listed)
		}
		if got := live.Ask(""); got != "kept" {
			h.Errorf("the run read %q", got)
		}
		live.Wait().Exits(0)
		imageCommand(h, "prune")
		expectOnDisk(h, cache, 0)
	})
}

func TestNoRunSeesOrChangesTheCache(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		cache := h.Path("state/images")
		h.Env = append(h.Env, "POSTERN_IMAGES=state/images")
		flag := h.Image(saying(h, "private"))
		attempts := fmt.Sprintf(`touch other
			for try in "mkdir -p %[1]s/planted" "ls %[1]s/*" "mv state moved" "rmdir %[1]s"; do $try && echo "could $try"; done; true`, cache)
		h.Sh("--write . -C .", attempts).Prints("") // before the cache exists
		h.Sh(flag+" --write . -C .", attempts).Prints("")
		h.Sh("--write . -C .", attempts).Prints("")
		h.Sh(flag+" --mount .:/work", "ls /work/state; find /work -name which || true").Prints("images")
		h.Run("--read "+cache, "true").Refused("INVALID_VALUE")
		h.Exec("sh", "-c", "cp -a "+cache+cacheFormat+"/images/*/root/bin . && chmod 755 bin").Exits(0)
		r := h.Run("--rootfs .", "/bin/sh", "-c", "ls /state/images/*")
		r.Expect(r.Exit != 0 && r.Exit < 126 && r.Out == "", "a root's folder not to show the cache")
	})
}

func TestTheDefaultCacheIsBesideTheDefaultStore(t *testing.T) {
	h := harness.New(t)
	h.WithoutRoot()
	flag := h.Image(h.Static())
	h.Env = append(h.Env, "POSTERN_IMAGES=", "XDG_STATE_HOME="+h.Path("state"))
	h.Run("", "true").Exits(0)
	if h.Exists("state") {
		t.Error("a run with no image and no path created the cache")
	}
	h.Sh("--write .", "mkdir -p state/postern/images"+cacheFormat).Fails()
	h.Run(flag, "true").Exits(0)
	expectOnDisk(h, h.Path("state/postern/images"), 1)
}

func TestUnderSudoAnImageIsOnlyForThoseWhoCouldPullIt(t *testing.T) {
	h := harness.New(t)
	cache := h.UseImages()
	registry := h.Registry(oci.Basic)
	layout := h.Layout(saying(h, "private"))
	ref, pinned := registry.Add(layout, "app:v1"), registry.Name+"/app@"+layout.Manifest.Digest
	h.UnderSudo()
	other := *h
	other.Env = append(slices.Clone(h.Env), "SUDO_UID=4243", "SUDO_GID=4243", "SUDO_USER=other")
	login := registry.Login(oci.Password)
	h.Run("--image "+ref, "cat", "/which").Prints("private")
	h.Sh("--image "+ref+" --mount "+filepath.Dir(login)+":/docker", "ls /docker; cat /docker/* || true; env | grep DOCKER || true").
		Prints("config.json")

	for _, name := range []string{ref, pinned} {
		other.Run("--image "+name, "true").Refused("IMAGE_NOT_FOUND")
	}
	expectCached(&other)
	imageCommand(&other, "prune")
	expectCached(h, ref)

	// The manifest and the configuration are not enough.
	blob := layout.Blob(layout.Layers[1])
	h.Must(os.Rename(blob, blob+".away"))
	other.Run("--image "+layout.Ref(), "true").Exits(125)
	h.Must(os.Rename(blob+".away", blob))
	other.Run("--image "+layout.Ref(), "cat", "/which").Prints("private")
	expectOnDisk(h, cache, 1)

	imageCommand(h, "remove", ref)
	other.Run("--pull never --image "+layout.Ref(), "cat", "/which").Prints("private")
	h.Env = append(h.Env, "SUDO_UID=")
	expectCached(h, layout.Ref())
}

func TestOnlyAReviewedPackageHasItsImagePulled(t *testing.T) {
	h := harness.New(t)
	h.UseStore()
	h.UseImages()
	registry := h.Registry(oci.Basic)
	layout := h.Layout(saying(h, "packaged"))
	tagged, pinned := registry.Add(layout, "app:v1"), registry.Name+"/app@"+layout.Manifest.Digest
	registry.Login(oci.Password)
	add := func(name, image string, flags ...string) harness.Outcome {
		file := h.Write("package.yaml", fmt.Sprintf("name: %s\ncommand: [cat, /which]\nimage: %s\n", name, image))
		return h.Postern(append([]string{"package", "add", file, "--json"}, flags...)...)
	}
	add("tool", tagged).Exits(1).Says("by digest", `"/image"`)
	add("tool", "oci:"+layout.Dir+"@"+layout.Manifest.Digest).Exits(1).Says("in a registry")
	h.Postern("workspace", "add", "acme", "--admin", "admin").Exits(0)
	for _, added := range []harness.Outcome{add("custom", pinned), add("reviewed", pinned, "--reviewed")} {
		ref := harness.Decode[struct{ Ref string }](added.Exits(0)).Ref
		h.Postern("package", "show", ref).Says("Image:", pinned)
		h.Admin("add", ref, "--workspace", "acme").Exits(0)
	}
	h.FitsSchema("package", `{"name": "tool", "command": ["cat"], "image": "`+pinned+`"}`)

	before := len(registry.Requests())
	h.Run("--installation acme/custom").Refused("IMAGE_NOT_FOUND").Says("postern image pull " + pinned)
	h.Run("--installation acme/custom --pull missing").Refused("IMAGE_NOT_FOUND")
	h.Run("--installation acme/custom --pull always").Refused("NOT_ELIGIBLE")
	h.Run("--installation acme/reviewed --pull never").Refused("IMAGE_NOT_FOUND")
	h.Run("--installation acme/reviewed --image " + tagged).Refused("INVALID_VALUE")
	h.Run("--installation acme/reviewed --rootfs .").Refused("INVALID_VALUE")
	if asked := registry.Requests()[before:]; len(asked) > 0 {
		t.Errorf("refused calls caused %q", asked)
	}
	h.Run("--installation acme/reviewed").Prints("packaged")
	if got := imageOf(h.Postern("run", "--json", "--installation", "acme/custom").Exits(0).Says("packaged")); got != pinned {
		t.Errorf("want the image %s, got %q", pinned, got)
	}
}
