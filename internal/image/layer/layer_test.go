package layer

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/sys/unix"
)

// Absolute paths in examples are in /proc, where a faulty unpacker could make nothing on the host.
type example struct{ name, layers, want string }

func check(t *testing.T, examples []example) {
	t.Helper()
	for _, e := range examples {
		t.Run(e.name, func(t *testing.T) {
			equal(t, e.layers, list(t, unpacked(t, layersOf(t, e.layers)...)), e.want)
		})
	}
}

func TestLaterEntriesReplaceEarlierOnes(t *testing.T) {
	check(t, []example{
		{"folders merge", "d/, d/a=1; d/, d/b=2", "d/, d/a=1, d/b=2"},
		{"file over file", "a=long; a=2", "a=2"},
		{"in one layer", "a=1, a=2", "a=2"},
		{"file over folder", "d/e/a; d=1", "d=1"},
		{"folder over file", "d=1; d/, d/a", "d/, d/a"},
		{"implicit folder over file", "d=1; d/e/a", "d/, d/e/, d/e/a"},
		{"implicit folder over FIFO", "d|; d/a", "d/, d/a"},
		{"folder over link", "e/, d -> e; d/, d/a", "d/, d/a, e/"},
		{"file over link", "b=1, a -> b; a=2", "a=2, b=1"},
		{"link over folder", "d/a; d -> e", "d -> e"},
		{"FIFO over file", "a=1; a|", "a|"},
		{"the folder of the last entry", "d/a, d=1, d/, d/b", "d/, d/b"},
		{"spellings", "./, ./a, /proc/b, //proc//./c, d/../e", "a, e, proc/, proc/b, proc/c"},
	})
}

func TestWhiteoutsHideOnlyLowerLayers(t *testing.T) {
	check(t, []example{
		{"file", "a, b; .wh.a", "b"},
		{"folder", "d/e/a, b; .wh.d", "b"},
		{"link", "d/a, l -> d; .wh.l", "d/, d/a"},
		{"nothing there", "a; .wh.b, d/.wh.c, a/.wh.c, e/.wh..wh..opq", "a"},
		{"first layer", "a, .wh.a, .wh..wh..opq", "a"},
		{"early", "a=1; .wh.a, a=2", "a=2"},
		{"late", "a=1; a=2, .wh.a", "a=2"},
		{"late, of a link", "d/a; l -> d, .wh.l", "d/, d/a, l -> d"},
		{"late, of a folder", "d/a; d/, .wh.d", "d/"},
		{"late, of an implicit folder", "d/a, d/e/b, d/f/c; d/e/new, .wh.d", "d/, d/e/, d/e/new"},
		{"late, of a hard link", "a=1; b => a, .wh.b, .wh.a", "b=1"},
		{"of the layer before", "a; b; .wh.b", "a"},
		{"opaque", "d/a, d/e/b, c; d/.wh..wh..opq, d/new", "c, d/, d/new"},
		{"late opaque", "d/a, d/e/b; d/new, d/e/, d/e/new, d/.wh..wh..opq", "d/, d/e/, d/e/new, d/new"},
		{"opaque root", "a, d/b; c, .wh..wh..opq", "c"},
		{"opaque with links", "e/a, d/l -> ../e; d/.wh..wh..opq", "d/, e/, e/a"},
		{"opaque, then a whiteout", "d/a; d/.wh..wh..opq, .wh.d, b", "b"},
		{"through a link", "proc/d/a, proc/d/b, l -> /proc/d; l/.wh.a", "l -> /proc/d, proc/, proc/d/, proc/d/b"},
		{"added by another name", "d/a, l -> d; l/new, d/.wh..wh..opq", "d/, d/new, l -> d"},
		{"AUFS's files", "a; .wh..wh.aufs, .wh..wh.plnk/, .wh..wh.plnk/1.2", "a"},
	})
}

func TestOpaqueEmptiesALargeFolder(t *testing.T) {
	var lower strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&lower, "d/file-%d, ", i)
	}
	check(t, []example{{"1000 files", lower.String() + "d/; d/new, d/.wh..wh..opq", "d/, d/new"}})
}

func TestLinksAreResolvedInTheImage(t *testing.T) {
	check(t, []example{
		{"relative", "usr/bin/, bin -> usr/bin; bin/sh", "bin -> usr/bin, usr/, usr/bin/, usr/bin/sh"},
		{"absolute", "e/l -> /proc; e/l/d/a", "e/, e/l -> /proc, proc/, proc/d/, proc/d/a"},
		{"above the root", "l -> ../../d, l/a", "d/, d/a, l -> ../../d"},
		{"chain", "d/e/, l -> d/e, m -> l/.., m/a", "d/, d/a, d/e/, l -> d/e, m -> l/.."},
		{"replaced through itself", "l -> ., l/l -> d, l/a", "d/, d/a, l -> d"},
		{"hard link's target", "d/a=1, l -> d; b => l/a", "b=1, d/, d/a=1, l -> d"},
	})
}

func TestHardLinksShareAFileUntilOneIsReplaced(t *testing.T) {
	root := unpacked(t, layersOf(t, "a=1, b => a; d/c => /b, e => ./a; e=2")...)
	equal(t, "files", list(t, root), "a=1, b=1, d/, d/c=1, e=2")
	equal(t, "names of a", lstat(t, root, "a").Nlink, 3)
	check(t, []example{
		{"to itself", "a=1, a => a", "a=1"},
		{"twice", "a=1, b => a, b => a", "a=1, b=1"},
		{"over a folder", "a=1, d/b; d => a", "a=1, d=1"},
		{"to a symbolic link", "a=1, l -> a, m => l", "a=1, l -> a, m -> a"},
	})
}

func TestDevicesAreLeftOut(t *testing.T) {
	check(t, []example{
		{"alone", "dev/null!", "dev/"},
		{"over a file", "a, d/b, c; a!, d!", "c"},
		{"with a hard link", "a, b; dev!, b => dev", "a"},
	})
}

func TestModesLoseSetuidAndFoldersStayOpen(t *testing.T) {
	defer unix.Umask(unix.Umask(0o077))
	root := unpacked(t, archive(t, withMode("su", 0o6755), withMode("tmp/", 0o1777), withMode("mail/", 0o2775),
		withMode("ro/", 0o555), withMode("all", 0o666), withMode("pipe|", 0o4622), parse("implicit/a")))
	for name, want := range map[string]uint32{
		".": 0o755, "su": 0o755, "tmp": 0o1777, "mail": 0o775, "ro": 0o755, "all": 0o666, "pipe": 0o622, "implicit": 0o755,
	} {
		equal(t, "mode of "+name, lstat(t, root, name).Mode&0o7777, want)
	}
}

func TestClosedFilesAndFoldersNeedNoRoot(t *testing.T) {
	// The file system user is the thread's own, and the thread ends with the test.
	runtime.LockOSThread()
	if os.Getuid() == 0 {
		must(t, unix.Setfsuid(65534))
	}
	root, err := os.MkdirTemp("", "layer")
	must(t, err)
	defer func() { must(t, os.RemoveAll(root)) }()
	must(t, applyAll(root, Budget{},
		archive(t, withMode("./", 0), withMode("d/", 0), withMode("d/shadow=1", 0), withMode("d/e/", 0o555), withMode("d/e/a", 0o444)),
		archive(t, parse("link => d/shadow"), parse("d/e/.wh.a"), withMode("d/e/b=2", 0o400))))
	link := lstat(t, root, "link")
	equal(t, "mode, size and names", []int{int(link.Mode & 0o7777), int(link.Size), int(link.Nlink)}, []int{0, 1, 2})
	equal(t, "files", list(t, root+"/d/e"), "b=2")
	if link.Uid == 0 {
		t.Error("the test ran as root")
	}
}

func TestTimesSurviveLaterChanges(t *testing.T) {
	exact := parse("d/exact")
	exact.ModTime, exact.Format = time.Unix(1_600_000_000, 123_000_000), tar.FormatPAX
	root := unpacked(t, append(layersOf(t, "./, d/, d/e/, d/e/old, d/a, l -> d, p|; d/e/new, d/i/b, .wh.d, h => d/i/b"), archive(t, exact))...)
	for _, name := range []string{".", "d", "d/e", "d/e/new", "l", "p", "h"} {
		equal(t, "time of "+name, lstat(t, root, name).Mtim, timespec(stamp))
	}
	equal(t, "time of an implicit folder", lstat(t, root, "d/i").Mtim, unix.Timespec{})
	equal(t, "time with a fraction", lstat(t, root, "d/exact").Mtim, timespec(exact.ModTime))
}

func TestLongNamesAndNamesThatAreNotUTF8(t *testing.T) {
	dir := strings.Repeat("d", 255)
	name := dir + "/caf\xe9 \n\\" + strings.Repeat("f", 200)
	for _, format := range []tar.Format{tar.FormatPAX, tar.FormatGNU} {
		headers := []*tar.Header{parse(name + "=1"), parse("h => " + name), parse("l -> " + name)}
		for _, h := range headers {
			h.Format = format
		}
		global := &tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{"comment": "as git archive writes"}}
		root := unpacked(t, archive(t, append(headers, global)...))
		equal(t, format.String(), list(t, root), dir+"/, "+name+"=1, h=1, l -> "+name)
	}
}

// sparseLayer has GNU tar write a file of this size that is a hole but for three words. archive/tar writes no holes.
func sparseLayer(t *testing.T, size int64, flags ...string) (layer []byte, original string) {
	t.Helper()
	original = filepath.Join(t.TempDir(), "sparse")
	file, err := os.Create(original)
	must(t, err)
	defer file.Close()
	must(t, file.Truncate(size))
	for _, offset := range []int64{0, 256<<10 - 2, size / 2} {
		_, err := file.WriteAt([]byte("word"), offset)
		must(t, err)
	}
	layer, err = exec.CommandContext(t.Context(), "tar", append(flags, "--sparse", "-cf-", "-C", filepath.Dir(original), "sparse")...).Output()
	must(t, err)
	return layer, original
}

func TestSparseFilesKeepTheirHoles(t *testing.T) {
	for _, flags := range []string{"--format=gnu", "--format=pax", "--format=pax --sparse-version=0.0", "--format=pax --sparse-version=0.1"} {
		layer, original := sparseLayer(t, 8<<20+1, strings.Fields(flags)...)
		root := unpacked(t, layer)
		if out, err := exec.CommandContext(t.Context(), "cmp", original, root+"/sparse").CombinedOutput(); err != nil {
			t.Errorf("%s: %v: %s", flags, err, out)
		}
		if used := lstat(t, root, "sparse").Blocks * 512; used > 1<<20 {
			t.Errorf("%s: the file takes %d bytes", flags, used)
		}
	}
}

func TestBadEntriesAreRefusedByName(t *testing.T) {
	for layers, want := range map[string]string{
		"../a":                    `entry "../a": the path leads out of the image`,
		"/d/../../a":              "leads out of the image",
		"a => ../b":               `entry "a": hard link to "../b": the path leads out`,
		"a => b":                  `hard link to "b": the image has no such file`,
		"d/, a => d":              "it is a folder",
		"d/a; d/.wh.":             "the whiteout names no file",
		"d/a; d/.wh..":            "the whiteout names no file",
		"a; .wh...":               "the whiteout names no file",
		".wh.d/a":                 "cannot start with .wh.",
		"l -> .wh.d, l/a":         "cannot start with .wh.",
		". -> d":                  "the root has to be a folder",
		"l -> ":                   "the link has no target",
		"a, a/b":                  `entry "a/b": "a" is not a folder`,
		"l -> l, l/a":             `entry "l/a": too many levels of symbolic links`,
		"\x1b[2J\n\xff => b":      `entry "\x1b[2J\n\xff"`,
		strings.Repeat("n", 3000): `nnn...nnn`,
		"l -> " + strings.Repeat("d/../", 500) + ", l/a": "too many levels of symbolic links",
		"l -> " + strings.Repeat("\n", 300) + ", l/a":    `entry "l/a": file name too long`,
	} {
		wantError(t, applyAll(newRoot(t), Budget{}, layersOf(t, layers)...), want)
	}
	wantError(t, applyAll(newRoot(t), Budget{}, archive(t, &tar.Header{Name: "a", Typeflag: 'M'})), `entry "a": unknown type of entry 'M'`)
}

func TestDamagedStreamsAreRefused(t *testing.T) {
	layer := layersOf(t, "a=content, b")[0]
	wantError(t, applyAll(newRoot(t), Budget{}, layer[:515]), `entry "a": unexpected EOF`)
	wantError(t, applyAll(newRoot(t), Budget{}, layer[:1100]), `the entry after "a": unexpected EOF`)
	wantError(t, applyAll(newRoot(t), Budget{}, bytes.Repeat([]byte("no tar"), 100)), "the first entry: archive/tar: invalid tar header")
	failure := errors.New("the stream's own error")
	if err := Apply(newRoot(t), io.MultiReader(bytes.NewReader(layer[:1024]), iotest.ErrReader(failure)), &Budget{}); !errors.Is(err, failure) {
		t.Errorf("want the stream's error, got %v", err)
	}
	// Some builders write no end marker, or nothing at all for an empty layer.
	equal(t, "files", list(t, unpacked(t, layer[:1536], nil)), "a=content, b")
}

func TestTheRootMayBeGivenByItsDescriptor(t *testing.T) {
	root := newRoot(t)
	dir, err := os.Open(root)
	must(t, err)
	defer dir.Close()
	must(t, os.Rename(root, root+"-moved"))
	must(t, applyAll(fmt.Sprint("/proc/self/fd/", dir.Fd()), Budget{}, layersOf(t, "l -> d; l/a")...))
	equal(t, "files", list(t, root+"-moved"), "d/, d/a, l -> d")
}
