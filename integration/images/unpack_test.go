//go:build integration

package images

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/oci"
)

// unpackedFile is what two unpackers have to agree on. Owners and extended attributes are left out: postern applies neither.
type unpackedFile struct {
	Mode    uint32
	Time    int64
	Content string // a file's digest, or a link's target
	SameAs  string // the first of the file's names
}

func readUnpacked(h *harness.Host, root string) map[string]unpackedFile {
	files, names := map[string]unpackedFile{}, map[uint64]string{}
	h.Must(filepath.WalkDir(root, func(full string, entry fs.DirEntry, err error) error {
		var stat unix.Stat_t
		h.Must(cmp.Or(err, unix.Lstat(full, &stat)))
		name := "." + full[len(root):]
		names[stat.Ino] = cmp.Or(names[stat.Ino], name)
		file := unpackedFile{Mode: stat.Mode, Time: stat.Mtim.Nano(), SameAs: names[stat.Ino]}
		if entry.Type() == fs.ModeSymlink {
			file.Content, err = os.Readlink(full)
		} else if entry.Type().IsRegular() {
			file.Content = fmt.Sprintf("%x", sha256.Sum256([]byte(h.Read(full))))
		}
		files[name] = file
		return err
	}))
	return files
}

// pulledRoot has postern pull an image into an empty cache, and returns the folder with its files.
func pulledRoot(h *harness.Host, ref string) string {
	h.Helper()
	cache := h.UseImages()
	h.Postern("image", "pull", ref).Exits(0)
	roots, err := filepath.Glob(cache + "/*/images/*/root")
	if len(roots) != 1 {
		h.Fatalf("want one image in the cache, got %q (%v)", roots, err)
	}
	return roots[0]
}

// compareWithUmoci unpacks a layout with both, as the test's user, and returns how many files it has.
func compareWithUmoci(h *harness.Host, dir string) int {
	h.Helper()
	start := time.Now().Add(-time.Second).UnixNano()
	argv := []string{"umoci", "--log=error", "raw", "unpack", "--image", dir + ":" + oci.Tag, h.Path("by-umoci")}
	if h.User != nil {
		argv = slices.Insert(argv, 4, "--rootless")
	}
	h.Exec(argv...).Exits(0)
	want, got := readUnpacked(h, h.Path("by-umoci")), readUnpacked(h, pulledRoot(h, "oci:"+dir+":"+oci.Tag))
	for name, file := range want {
		// The intended differences.
		file.Mode &^= unix.S_ISUID | unix.S_ISGID
		if file.Mode&unix.S_IFMT != unix.S_IFDIR {
			file.Mode &^= unix.S_ISVTX
		} else if file.Mode |= 0o700; file.Time >= start {
			file.Time = got[name].Time // umoci leaves the time of unpacking on some folders
		}
		want[name] = file
	}
	all := maps.Clone(want)
	maps.Copy(all, got)
	differences := 0
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if got[name] != want[name] {
			h.Errorf("%q:\numoci   %#v\npostern %#v", name, want[name], got[name])
			if differences++; differences == 10 {
				h.FailNow()
			}
		}
	}
	h.Logf("%d files", len(want))
	return len(want)
}

func withAndWithoutRoot(t *testing.T, test func(h *harness.Host)) {
	t.Run("root", func(t *testing.T) { test(harness.New(t)) })
	t.Run("rootless", func(t *testing.T) {
		h := harness.New(t)
		h.WithoutRoot()
		test(h)
	})
}

func TestRandomImagesUnpackAsWithUmoci(t *testing.T) {
	withAndWithoutRoot(t, func(h *harness.Host) {
		trees := harness.Size(40, 400)
		layout := h.Layout(randomImage(h.Random(), trees))
		if files := compareWithUmoci(h, layout.Dir); files < 5*trees {
			h.Errorf("%d trees have only %d files", trees, files)
		}
	})
}

func TestDebianUnpacksAsWithUmoci(t *testing.T) {
	h := harness.New(t)
	h.WithoutRoot()
	if files := compareWithUmoci(h, h.DebianLayout().Dir); files < 2000 {
		h.Errorf("the image has only %d files", files)
	}
}

// The layers of the other tests come from archive/tar, in an order that the tests chose.
func TestLayersOfOtherToolsUnpackAsWithUmoci(t *testing.T) {
	withAndWithoutRoot(t, func(h *harness.Host) {
		dir, builder := h.Layout(h.Static()).Dir, harness.New(h.T)
		builder.Exec("sh", "-ec", `
			umoci unpack --image "$1:v1" bundle
			(cd bundle/rootfs; mkdir -p usr/lib gone/deep; mv bin usr/; ln -s usr/bin bin; ln -s /usr/lib lib
			 echo 1 > gone/deep/file; echo 2 > shadow; chmod 0 shadow; ln shadow gone/link; mkfifo pipe)
			umoci repack --refresh-bundle --image "$1:v1" bundle
			(cd bundle/rootfs; rm -r gone usr/bin/ls pipe; mkdir pipe; chmod 4755 usr/bin/busybox; chmod 555 usr/lib)
			umoci repack --image "$1:v1" bundle
			mkdir -p more/lib
			# umoci refuses the GNU format's sparse files.
			for flags in gnu 'pax --sparse'; do
				format=${flags% *}
				file=lib/$format-$(printf '%0150d\351' 0)
				truncate -s 3M "more/$file"; echo end >> "more/$file"; ln "more/$file" more/lib/$format
				tar --format=$flags -C more -cf layer.tar "$file" lib/$format
				umoci raw add-layer --image "$1:v1" layer.tar
			done
			chmod -R a+rX "$1"`, "sh", dir).Exits(0)
		compareWithUmoci(h, dir)
		if h.Exists("by-umoci/gone") || !h.Exists("by-umoci/usr/lib/pax") {
			h.Error("the image lacks its later layers")
		}
	})
}

func TestAHostileLayerIsRefusedByItsEntry(t *testing.T) {
	h := harness.New(t)
	cache := h.UseImages()
	climbing := oci.Image{}.With(oci.File("kept", "")).With(oci.File("../\x1b[2J", ""))
	h.Run(h.Image(climbing), "true").Refused("INVALID_VALUE").Says("layer 2", "the path leads out of the image")

	// A terabyte of holes, in a layer of 10 KiB.
	dir := h.Layout(oci.Image{}.With(oci.File("kept", ""))).Dir
	h.Exec("sh", "-ec", `truncate -s 1T bomb; tar --format=pax --sparse -cf layer.tar bomb; umoci raw add-layer --image "$1:v1" layer.tar`, "sh", dir).Exits(0)
	h.Run("--image oci:"+dir+":v1", "true").Refused("TOO_LARGE").Says("bomb", "more than 32 GiB")
	h.Exec("find", cache, "-name", "kept").Exits(0).Prints("")
}
