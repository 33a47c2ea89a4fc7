package source

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/reference"
)

func TestALayoutsImageIsFoundByTagOrDigest(t *testing.T) {
	f, options := files{}, optionsFor(t)
	one, two := tagged(f.image("one", plain), "v1"), tagged(f.image("two", plain), "registry.example/app:v2")
	ref := f.layout(t, one, two)
	pull(t, ref+":v1", options).gives("one")
	pull(t, ref+":v2", options).gives("two")
	pull(t, ref+":registry.example/app:v2", options).gives("two")
	pull(t, fmt.Sprint(ref, "@", two["digest"]), options).gives("two")
	pull(t, ref+":v3", options).fails(code.ImageNotFound, "v1, registry.example/app:v2")
	pull(t, ref, options).fails(code.InvalidValue, "several images", ":TAG")
	pull(t, f.layout(t, one), options).gives("one")
	pull(t, f.layout(t, one, tagged(two, "latest")), options).gives("two")
	pull(t, f.layout(t, on(one, "linux", "vax", ""), on(tagged(two, "v1"), "linux", runtime.GOARCH, ""))+":v1", options).gives("two")
	pull(t, f.layout(t), options).fails(code.ImageNotFound, "no image")
}

func TestTheWrongKindOfPathIsExplained(t *testing.T) {
	options, dir := optionsFor(t), t.TempDir()
	pull(t, "oci:"+dir, options).fails(code.ImageNotFound, "--rootfs")
	pull(t, "oci:"+write(dir+"/file", "text"), options).fails(code.InvalidValue, "docker-archive:")
	pull(t, "docker-archive:"+dir, options).fails(code.InvalidValue, "oci:")
	pull(t, "docker-archive:"+dir+"/none", options).fails(code.ImageNotFound, "does not exist")
	pull(t, "docker-archive:"+dir+"/file", options).fails(code.InvalidValue, "not a tar archive")
	pull(t, archiveOf(t, files{"bin/sh": ""}.tar()), options).fails(code.InvalidValue, "docker export")
	pull(t, archiveOf(t, "\xfd7zXZ\x00"), options).fails(code.InvalidValue, "xz is not supported")
}

func TestAFIFOOrALinkInALayoutDoesNoHarm(t *testing.T) {
	f, options := files{}, optionsFor(t)
	entry := f.image("layer", plain)
	f.layout(t, entry)
	for name, content := range f {
		ref := f.layout(t, entry)
		path, elsewhere := strings.TrimPrefix(ref, "oci:")+"/"+name, write(t.TempDir()+"/file", content)
		linkTo := func(target string) {
			check(os.Remove(path))
			check(os.Symlink(target, path))
		}
		linkTo(elsewhere)
		pull(t, ref, options).gives("layer")
		ours := must(os.Open(elsewhere))
		linkTo(fmt.Sprint("/proc/self/fd/", ours.Fd()))
		pull(t, ref, options).fails(code.InvalidValue, "not a regular file")
		ours.Close()
		check(os.Remove(path))
		check(unix.Mkfifo(path, 0o600))
		pull(t, ref, options).fails(code.InvalidValue, "not a regular file")
	}
}

// savedImage is the output of docker save before version 25, with a repeated layer.
func savedImage(layer string) files {
	config := asJSON(configFor(layer, layer))
	name := strings.TrimPrefix(digestOf([]byte(config)), "sha256:") + ".json"
	return files{
		name: config, "./a/layer.tar": layer, "b/layer.tar": "-> ../a/layer.tar",
		savedManifest: asJSON([]saved{{Config: name, RepoTags: []string{"app:" + layer}, Layers: []string{"a/layer.tar", "b/layer.tar"}}}),
	}
}

func TestEachKindOfArchiveIsRead(t *testing.T) {
	options := optionsFor(t)
	layout, newer := files{}, files{}
	layout["index.json"] = index(layout.image("xx", gzipped))
	newer[savedManifest] = asJSON([]saved{{
		Config: blobName(newer.add("", asJSON(configFor("xx")))["digest"]), Layers: []string{blobName(newer.add("", gzipped("xx"))["digest"])},
	}})
	newer["index.json"] = index() // as Docker 25.0 writes for an image without a name
	for _, f := range []files{savedImage("x"), newer, layout} {
		for _, compress := range compressions {
			whole := compress(f.tar())
			ref := archiveOf(t, whole)
			pull(t, ref+"@"+pull(t, ref, options).gives("xx").digest, options).gives("xx")
			if pull(t, ref+"@"+digestOf(nil), options).err == nil {
				t.Error("another digest was accepted")
			}
			pull(t, archiveOf(t, whole[:100]), options).fails(code.InvalidValue)
		}
	}
	if left := must(os.ReadDir(options.TempDir)); len(left) > 0 {
		t.Errorf("left %v", left)
	}
	options.MaxBytes = 1000
	pull(t, archiveOf(t, gzipped(newer.tar())), options).fails(code.TooLarge, "the archive")
}

func TestAnArchiveIsVerifiedAndLeadsNowhereElse(t *testing.T) {
	options, outside := optionsFor(t), write(t.TempDir()+"/layer", "x")
	with := func(name, content string) outcome {
		f := savedImage("x")
		f[name] = content
		return pull(t, archiveOf(t, f.tar()), options)
	}
	with("./a/layer.tar", "y").fails(code.DigestMismatch, "layer 1")
	with(digestOf([]byte(asJSON(configFor("x", "x"))))[7:]+".json", asJSON(configFor("y", "y"))).fails(code.DigestMismatch, "configuration")
	with("b/layer.tar", "-> ../../../.."+outside).fails(code.ImageNotFound, "b/layer.tar")
	with("b/layer.tar", "-> layer.tar").fails(code.InvalidValue, "not a regular file")
}

func TestOneOfSeveralSavedImagesIsChosenByDigest(t *testing.T) {
	f, options := files{"x": "x", "y": "y"}, optionsFor(t)
	x, y := f.add("", asJSON(configFor("x")))["digest"], f.add("", asJSON(configFor("y")))["digest"]
	f[savedManifest] = asJSON([]saved{{blobName(x), []string{"app:x"}, []string{"x"}}, {blobName(y), []string{"app:y"}, []string{"y"}}})
	ref := archiveOf(t, f.tar())
	pull(t, ref, options).fails(code.InvalidValue, fmt.Sprint("app:y@", y))
	pull(t, fmt.Sprint(ref, "@", y), options).gives("y")
}

func TestAStampChangesWithTheImage(t *testing.T) {
	f, options := files{}, optionsFor(t)
	seen := map[string]bool{}
	expectNew := func(text string) {
		t.Helper()
		ref := must(reference.Parse(text))
		stamp, image := must(Stamp(t.Context(), ref, options)), must(Open(t.Context(), ref, options))
		defer image.Close()
		if seen[stamp] || stamp != image.Stamp {
			t.Errorf("%s: the stamp %s was seen before, or is not the image's, %s", text, stamp, image.Stamp)
		}
		seen[stamp] = true
	}
	x, y := f.image("x", plain), f.image("y", plain)
	ref := f.layout(t, tagged(x, "a"), tagged(y, "b"))
	expectNew(ref + ":a")
	expectNew(ref + ":b")
	write(strings.TrimPrefix(ref, "oci:")+"/index.json", index(tagged(x, "b"), tagged(y, "a")))
	expectNew(ref + ":a")

	path := write(t.TempDir()+"/image.tar", savedImage("x").tar())
	expectNew("docker-archive:" + path)
	before := must(os.Stat(path)).ModTime()
	check(os.Chtimes(write(path, savedImage("y").tar()), before, before)) // the same inode, size and mtime
	expectNew("docker-archive:" + path)
}
