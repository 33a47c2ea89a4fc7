package layer

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
)

var stamp = time.Unix(1_500_000_000, 0)

// parse reads an entry written as "folder/", "link -> target", "hard => target", "fifo|", "device!", "file=content" or "file".
// A regular file's content is in Linkname.
func parse(text string) *tar.Header {
	h := &tar.Header{Typeflag: tar.TypeReg, Mode: 0o644, ModTime: stamp}
	var is bool
	if h.Name, h.Linkname, is = strings.Cut(text, " -> "); is {
		h.Typeflag = tar.TypeSymlink
	} else if h.Name, h.Linkname, is = strings.Cut(text, " => "); is {
		h.Typeflag = tar.TypeLink
	} else if strings.HasSuffix(text, "/") {
		h.Typeflag, h.Mode = tar.TypeDir, 0o755
	} else if h.Name, is = strings.CutSuffix(text, "|"); is {
		h.Typeflag = tar.TypeFifo
	} else if h.Name, is = strings.CutSuffix(text, "!"); is {
		h.Typeflag = tar.TypeChar
	} else {
		h.Name, h.Linkname, _ = strings.Cut(text, "=")
	}
	return h
}

func withMode(text string, mode int64) *tar.Header {
	h := parse(text)
	h.Mode = mode
	return h
}

func archive(t testing.TB, headers ...*tar.Header) []byte {
	t.Helper()
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, h := range headers {
		h, content := *h, ""
		if h.Typeflag == tar.TypeReg {
			content, h.Linkname, h.Size = h.Linkname, "", int64(len(h.Linkname))
		}
		must(t, w.WriteHeader(&h))
		_, err := w.Write([]byte(content))
		must(t, err)
	}
	must(t, w.Close())
	return out.Bytes()
}

// layersOf reads entries with ", " between them, and "; " between layers.
func layersOf(t testing.TB, text string) (layers [][]byte) {
	t.Helper()
	for layer := range strings.SplitSeq(text, "; ") {
		var headers []*tar.Header
		for entry := range strings.SplitSeq(layer, ", ") {
			headers = append(headers, parse(entry))
		}
		layers = append(layers, archive(t, headers...))
	}
	return layers
}

func applyAll(root string, budget Budget, layers ...[]byte) error {
	for _, layer := range layers {
		if err := Apply(root, bytes.NewReader(layer), &budget); err != nil {
			return err
		}
	}
	return nil
}

// newRoot returns an empty folder that is some levels below the test's own.
func newRoot(t testing.TB) string {
	t.Helper()
	root := filepath.Join(t.TempDir(), "up/up/up/root")
	must(t, os.MkdirAll(root, 0o700))
	return root
}

func unpacked(t *testing.T, layers ...[]byte) string {
	t.Helper()
	root := newRoot(t)
	must(t, applyAll(root, Budget{}, layers...))
	return root
}

// list describes a folder in the notation of parse.
func list(t *testing.T, root string) string {
	t.Helper()
	var entries []string
	must(t, filepath.WalkDir(root, func(full string, entry fs.DirEntry, err error) error {
		if err != nil || full == root {
			return err
		}
		text := full[len(root)+1:]
		switch entry.Type() {
		case fs.ModeDir:
			text += "/"
		case fs.ModeSymlink:
			var target string
			target, err = os.Readlink(full)
			text += " -> " + target
		case fs.ModeNamedPipe:
			text += "|"
		case 0:
			var content []byte
			if content, err = os.ReadFile(full); len(content) > 0 {
				text += "=" + string(content)
			}
		default:
			text += "!"
		}
		entries = append(entries, text)
		return err
	}))
	return strings.Join(entries, ", ")
}

func lstat(t testing.TB, parts ...string) (stat unix.Stat_t) {
	t.Helper()
	must(t, unix.Lstat(filepath.Join(parts...), &stat))
	return stat
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("want an error with %q, got %v", text, err)
	}
}
