package layer

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"
)

func wantTooLarge(t *testing.T, err error, text string) {
	t.Helper()
	wantError(t, err, text)
	if !errors.Is(err, ErrTooLarge) {
		t.Errorf("want ErrTooLarge, got %v", err)
	}
}

func TestAHugeFileIsRefusedByItsHeader(t *testing.T) {
	var layer bytes.Buffer
	must(t, tar.NewWriter(&layer).WriteHeader(&tar.Header{Name: "bomb", Size: 1<<63 - 1}))
	root := newRoot(t)
	wantTooLarge(t, applyAll(root, Budget{}, layer.Bytes()), `entry "bomb": the image is too large: it unpacks to more than 32 GiB`)
	equal(t, "files", list(t, root), "")
}

func TestTheSizeLimitCoversAllLayers(t *testing.T) {
	layer := layersOf(t, "a="+strings.Repeat("x", 4096))[0]
	size := int64(len(layer))
	must(t, applyAll(newRoot(t), Budget{MaxBytes: 2 * size}, layer, layer))
	wantTooLarge(t, applyAll(newRoot(t), Budget{MaxBytes: 2*size - 1}, layer, layer), "more than 11263 bytes")
}

func TestHolesCountAsSize(t *testing.T) {
	layer, _ := sparseLayer(t, 4<<20)
	must(t, applyAll(newRoot(t), Budget{MaxBytes: 6 << 20}, layer))
	wantTooLarge(t, applyAll(newRoot(t), Budget{MaxBytes: 6 << 20}, layer, layer), `entry "sparse"`)
}

func TestExtendedHeadersCountAsSize(t *testing.T) {
	long := parse(strings.Repeat("n", 200))
	long.Format = tar.FormatPAX
	extended := archive(t, long)[:1024]
	wantTooLarge(t, applyAll(newRoot(t), Budget{MaxBytes: 100 << 10}, bytes.Repeat(extended, 200)), "the first entry")
}

func TestEveryEntryAndImplicitFolderCounts(t *testing.T) {
	for _, text := range []string{"a, b; c, d", "a/b/c/d", "a; .wh.a, .wh.a, .wh.a", "a, a, b => a, c!"} {
		must(t, applyAll(newRoot(t), Budget{MaxFiles: 4}, layersOf(t, text)...))
		wantTooLarge(t, applyAll(newRoot(t), Budget{MaxFiles: 3}, layersOf(t, text)...), "more than 3 files")
	}
}

func TestDepthIsBoundedThroughLinksToo(t *testing.T) {
	deep := strings.Repeat("d/", maxDepth-1)
	equal(t, "files", list(t, unpacked(t, layersOf(t, deep+"a; .wh.d")...)), "")
	for _, text := range []string{deep + "d/a", "l -> " + deep + ", l/d/a", "l -> " + deep + ", l/d/d/a"} {
		wantTooLarge(t, applyAll(newRoot(t), Budget{}, layersOf(t, text)...), "more than 128 names deep")
	}
	long := strings.Repeat(strings.Repeat("d", 255)+"/", 16) + "a"
	wantTooLarge(t, applyAll(newRoot(t), Budget{}, layersOf(t, long)...), "longer than 4095 bytes")
}

func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestALargeFileTakesNoMoreMemory(t *testing.T) {
	root, layer := newRoot(t), layersOf(t, "a="+strings.Repeat("x", 16<<20))[0]
	if used := allocatedBy(func() { must(t, applyAll(root, Budget{}, layer)) }); used > 1<<20 {
		t.Errorf("unpacking 16 MiB allocated %d bytes", used)
	}
}

// Reading a folder allocates its names, so allocation measures the work without a clock.
func TestManyOpaqueMarkersReadAFolderOnce(t *testing.T) {
	text := "d/old; d/"
	for i := range 500 {
		text += fmt.Sprintf(", d/%0200d, d/.wh..wh..opq", i)
	}
	root, layers := newRoot(t), layersOf(t, text)
	if used := allocatedBy(func() { must(t, applyAll(root, Budget{}, layers...)) }); used > 15<<20 {
		t.Errorf("500 files and 500 markers allocated %d bytes", used)
	}
}

// atEnd calls a function when it is read.
type atEnd func()

func (f atEnd) Read([]byte) (int, error) {
	f()
	return 0, io.EOF
}

func TestMemoryForEachEntry(t *testing.T) {
	const entries = 10_000
	headers := []*tar.Header{parse("a")}
	for i := range entries {
		headers = append(headers, parse(fmt.Sprintf("d/%090d => a", i)))
	}
	layer := bytes.TrimSuffix(archive(t, headers...), make([]byte, 1024))
	live := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	root := newRoot(t)
	for _, most := range []int64{4, 40} { // the first layer, and then a later one
		var used int64
		before := live()
		must(t, Apply(root, io.MultiReader(bytes.NewReader(layer), atEnd(func() { used = live() - before })), &Budget{}))
		if each := (used - 288<<10) / entries; each > most {
			t.Errorf("want at most %d bytes for each entry beside the buffers, got %d", most, each)
		}
	}
	runtime.KeepAlive(layer)
}
