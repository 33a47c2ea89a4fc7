package layer

import (
	"archive/tar"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// mostEntries bounds a hostile image. Each entry climbs at most two folders, and its absolute paths
// are in the arena. So even an unpacker with no safeguard would stay in the test's own folder.
const mostEntries = 12

// arena is a root with files beside and above it.
type arena struct{ top, near, root string }

func newArena(t testing.TB) arena {
	a := arena{top: t.TempDir()}
	a.near = a.top + strings.Repeat("/u", 2*mostEntries+4)
	a.root = a.near + "/root"
	must(t, os.MkdirAll(a.root, 0o700))
	for _, dir := range []string{a.near, filepath.Dir(a.near)} {
		must(t, os.Mkdir(dir+"/d", 0o750))
		must(t, os.WriteFile(dir+"/d/f", []byte("the host's"), 0o640))
		must(t, os.WriteFile(dir+"/f", []byte("the host's"), 0o640))
	}
	return a
}

// outside describes all but the root.
func (a arena) outside(t testing.TB) (files []string) {
	must(t, filepath.WalkDir(a.top, func(name string, _ fs.DirEntry, err error) error {
		if name == a.root {
			return fs.SkipDir
		}
		s := lstat(t, name)
		files = append(files, fmt.Sprint(name[len(a.top):], s.Ino, s.Mode, s.Nlink, s.Size, s.Mtim, s.Ctim))
		return err
	}))
	return files
}

// attack applies layers, and checks what has to hold whether or not they are refused.
func (a arena) attack(t *testing.T, layers ...[]byte) {
	t.Helper()
	before := a.outside(t)
	t.Log(applyAll(a.root, Budget{}, layers...))
	equal(t, "outside the root", a.outside(t), before)
	must(t, filepath.WalkDir(a.root, func(name string, entry fs.DirEntry, err error) error {
		must(t, err)
		s := lstat(t, name)
		kind := s.Mode & unix.S_IFMT
		if !slices.Contains([]uint32{unix.S_IFREG, unix.S_IFDIR, unix.S_IFLNK, unix.S_IFIFO}, kind) ||
			s.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 || kind == unix.S_IFDIR && s.Mode&0o700 != 0o700 {
			t.Errorf("%s has mode %o", name, s.Mode)
		}
		if int(s.Uid) != os.Getuid() || int(s.Gid) == strangerID || strings.HasPrefix(entry.Name(), whiteoutPrefix) {
			t.Errorf("found %s, of %d:%d", name, s.Uid, s.Gid)
		}
		for attribute := range hostileAttributes {
			if _, err := unix.Lgetxattr(name, attribute, nil); err == nil {
				t.Errorf("%s has %s", name, attribute)
			}
		}
		return nil
	}))
	must(t, os.RemoveAll(a.root))
	must(t, os.Mkdir(a.root, 0o700))
}

const strangerID = 54321

var hostileAttributes = map[string]string{
	"security.capability":    "\x01\x00\x00\x02\x80" + strings.Repeat("\x00", 15),
	"trusted.overlay.opaque": "y", "trusted.overlay.redirect": "/d", "trusted.overlay.metacopy": "y",
	"user.overlay.opaque": "y", "user.overlay.redirect": "/d", "user.overlay.whiteout": "y",
}

// hostile gives an entry another owner, the setuid and setgid bits, and attributes.
func hostile(h *tar.Header) *tar.Header {
	h.Uid, h.Gid, h.PAXRecords = strangerID, strangerID, map[string]string{}
	h.Mode |= 0o6000
	for name, value := range hostileAttributes {
		h.PAXRecords["SCHILY.xattr."+name] = value
	}
	return h
}

func TestKnownAttacksChangeNothingOutside(t *testing.T) {
	a := newArena(t)
	for _, text := range []string{
		"../f=x", "../new/", "../.wh.f", "NEAR/f=x", "a; .wh...", "../",
		"l -> NEAR, l/f=x", "l -> .., l/new/a", "l -> ../..; l/d/", "l -> NEAR/d; l/.wh.f", "l -> ../d; l/.wh..wh..opq",
		"l -> ../f, l=x", "l -> ../d, l/", "l -> ../f, l|", "l -> ../new, l=x", "l -> ../d; .wh.l", "e/l -> ../../d; e=x",
		"a; l -> ../d, .wh..wh..opq", "h => ../f, h=x", "h => NEAR/f", "l -> .., h => l/f", "l -> ../f, h => l",
		"e/l -> .., l => e/l, l/f=x", "e/a, e -> ../d, e/f=x",
	} {
		t.Run(text, func(t *testing.T) { a.attack(t, layersOf(t, strings.ReplaceAll(text, "NEAR", a.near))...) })
	}
}

func TestNothingPrivilegedIsLeftOnTheHost(t *testing.T) {
	var headers []*tar.Header
	for _, text := range []string{"./", "d/", "d/f=x", "h => d/f", "l -> d", "p|", "c!"} {
		headers = append(headers, hostile(parse(text)))
	}
	layer := archive(t, append(headers, &tar.Header{Name: "b", Typeflag: tar.TypeBlock})...)
	equal(t, "files", list(t, unpacked(t, layer)), "d/, d/f=x, h=x, l -> d, p|")
	newArena(t).attack(t, layer)
}

// FuzzLayersStayInTheirFolder reads four bytes for each entry: its type, name, target and mode.
func FuzzLayersStayInTheirFolder(f *testing.F) {
	f.Add([]byte{2, 0, 7, 0, 0, 0x11, 0, 0xff})
	f.Add([]byte{2, 0, 3, 0, 0x80, 0x61, 0, 0, 3, 0x10, 0x11, 0})
	f.Add([]byte{1, 0x10, 0, 0, 2, 0x02, 5, 0, 0x80, 0x52, 0, 0, 5, 0x20, 0, 0})
	a := newArena(f)
	kinds := []byte{tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeLink, tar.TypeFifo, tar.TypeChar, tar.TypeBlock, tar.TypeSymlink}
	dirs := []string{"", "l/", "d/", "../", "l/l/", "l/d/", "d/l/", a.near + "/", "../../", "f/", "d/d/", "./", "l/f/", ".wh.d/", "l/root/", "d/f/"}
	names := []string{"l", "f", "d", ".", ".wh.l", ".wh.d", ".wh..wh..opq", ".wh.f", ".wh...", ".wh..", ".wh.root", "root", "\xff\n"}
	pick := func(b byte) string { return dirs[b&15] + names[int(b>>4)%len(names)] }
	f.Fuzz(func(t *testing.T, data []byte) {
		var layers [][]byte
		var headers []*tar.Header
		for b := range slices.Chunk(data[:min(len(data)/4, mostEntries)*4], 4) {
			if b[0]&0x80 != 0 {
				layers, headers = append(layers, archive(t, headers...)), nil
			}
			headers = append(headers, hostile(&tar.Header{
				Typeflag: kinds[b[0]&7], Name: pick(b[1]), Linkname: pick(b[2]), Mode: int64(b[3]) << 2, ModTime: stamp,
			}))
		}
		a.attack(t, append(layers, archive(t, headers...))...)
	})
}
