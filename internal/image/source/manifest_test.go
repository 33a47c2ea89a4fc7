package source

import (
	"archive/tar"
	"errors"
	"io"
	"runtime"
	"strings"
	"syscall"
	"testing"

	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/reference"
)

var compressions = map[string]func(string) string{"plain": plain, "gzip": gzipped, "zstd": zstandard}

func TestEveryChangedByteOfAnImageIsNoticed(t *testing.T) {
	options := optionsFor(t)
	for name, compress := range compressions {
		t.Run(name, func(t *testing.T) {
			f := files{}
			ref := f.layout(t, f.image("the layer", compress))
			pull(t, ref, options).gives("the layer")
			delete(f, "index.json")
			for name, content := range f {
				path := strings.TrimPrefix(ref, "oci:") + "/" + name
				changed := []string{"", content[:len(content)-1], content + "\n"}
				for i := range min(len(content), 40) {
					changed = append(changed, content[:i]+string([]byte{content[i] ^ 1})+content[i+1:])
				}
				for _, other := range changed {
					write(path, other)
					pull(t, ref, options).fails(code.DigestMismatch)
				}
				write(path, content)
			}
		})
	}
}

func TestALayerMustBeTheOneInTheConfiguration(t *testing.T) {
	for _, compress := range compressions {
		f := files{}
		entry := f.image("one", compress, func(p parts) { p.config["rootfs"] = configFor("two")["rootfs"] })
		pull(t, f.layout(t, entry), optionsFor(t)).fails(code.DigestMismatch, "the content of layer 1")
	}
}

func TestAManifestThatCannotBeUsedIsExplained(t *testing.T) {
	for _, c := range []struct {
		code, words string
		change      func(parts)
	}{
		{code.InvalidValue, "schema version 1", func(p parts) { p.manifest["schemaVersion"] = 1 }},
		{code.InvalidValue, "both an index and an image", func(p parts) { p.manifest["manifests"] = []object{} }},
		{code.InvalidValue, "not a container image", func(p parts) { p.manifest["config"] = object{"mediaType": "application/vnd.cncf.helm.config.v1+json"} }},
		{code.InvalidValue, "a digest is sha256:", func(p parts) { p.layer["digest"] = "sha256:../../index.json" }},
		{code.InvalidValue, "+encrypted", func(p parts) { p.layer["mediaType"] = oci.MediaTypeImageLayerGzip + "+encrypted" }},
		{code.InvalidValue, "negative size", func(p parts) { p.layer["size"] = -1 }},
		{code.InvalidValue, "and the configuration 2", func(p parts) { p.config["rootfs"] = configFor("a", "b")["rootfs"] }},
		{code.InvalidValue, "wrong type", func(p parts) { p.config["config"] = object{"Cmd": "sh"} }},
		{code.InvalidValue, "NUL", func(p parts) { p.config["config"] = object{"Env": []string{"A=\x00"}} }},
		{code.ImageNotFound, `windows\n/`, func(p parts) { p.config["os"] = "windows\n" }},
		{code.DigestMismatch, "should have 6", func(p parts) { p.layer["size"] = 6 }},
		{code.TooLarge, "layer 1", func(p parts) { p.layer["size"] = int64(1) << 50 }},
		{code.TooLarge, "the configuration", func(p parts) { p.config["comment"] = strings.Repeat("x", maxDocument) }},
	} {
		f := files{}
		pull(t, f.layout(t, f.image("layer", plain, c.change)), optionsFor(t)).fails(c.code, c.words)
	}
}

func TestALayerIsBoundedAfterDecompression(t *testing.T) {
	options := optionsFor(t)
	options.MaxBytes = 1000
	for _, compress := range []func(string) string{gzipped, zstandard} {
		f, most := files{}, strings.Repeat("x", 1000)
		pull(t, f.layout(t, f.image(most, compress)), options).gives(most)
		pull(t, f.layout(t, f.image(most+"x", compress)), options).fails(code.TooLarge, "1000 bytes")
	}
}

func TestAZstdWindowIsBounded(t *testing.T) {
	// A frame with a window of 2^bits bytes, and one uncompressed block.
	frame := func(bits byte) func(string) string {
		return func(text string) string {
			return "\x28\xb5\x2f\xfd\x00" + string([]byte{(bits - 10) << 3}) + "\x09\x00\x00" + text
		}
	}
	f := files{}
	pull(t, f.layout(t, f.image("x", frame(23))), optionsFor(t)).gives("x")
	pull(t, f.layout(t, f.image("x", frame(28))), optionsFor(t)).fails(code.InvalidValue, "window")
	// A frame of one segment has no window but its size, here 1 GiB.
	segment := func(text string) string { return "\x28\xb5\x2f\xfd\xa0\x00\x00\x00\x40\x09\x00\x00" + text }
	pull(t, f.layout(t, f.image("x", segment)), optionsFor(t)).fails(code.InvalidValue, "exceed")
}

func TestAFileNameIsNotTakenForCompression(t *testing.T) {
	f, layer := files{}, files{"BZh9": "x"}.tar()
	pull(t, f.layout(t, f.image(layer, plain)), optionsFor(t)).gives(layer)
}

func TestDamageIsReportedBeforeWhatItCaused(t *testing.T) {
	f := files{}
	ref := f.layout(t, f.image("good", plain))
	image := must(Open(t.Context(), must(reference.Parse(ref)), optionsFor(t)))
	defer image.Close()
	var seen int64
	read := func(result error) error {
		return image.Layers[0].Read(t.Context(), func(n int64) { seen += n }, func(io.Reader) error { return result })
	}
	if err := read(tar.ErrHeader); !errors.Is(err, tar.ErrHeader) || seen != 4 {
		t.Errorf("a sound layer: got %v after %d bytes", err, seen)
	}
	write(strings.TrimPrefix(ref, "oci:")+"/"+blobName(image.Layers[0].digest), "evil")
	outcome{t: t, err: read(tar.ErrHeader)}.fails(code.DigestMismatch)
	outcome{t: t, err: read(nil)}.fails(code.DigestMismatch)
	if err := read(syscall.ENOSPC); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("a full disk: got %v", err)
	}
}

func TestAnIndexGivesThisMachinesImage(t *testing.T) {
	f, options := files{}, optionsFor(t)
	attestation := on(f.image("attestation", plain), "linux", runtime.GOARCH, "")
	attestation["annotations"] = object{"vnd.docker.reference.type": "attestation-manifest"}
	others := []object{
		attestation, on(f.image("unknown", plain), "unknown", "unknown", ""),
		on(f.image("windows", plain), "windows", runtime.GOARCH, ""), on(f.image("newer", plain), "linux", runtime.GOARCH, "v99"),
	}
	entry := f.add(dockerIndex, index(append(others, on(f.image("ours", plain), "linux", runtime.GOARCH, ""))...))
	if got := pull(t, f.layout(t, entry), options).gives("ours"); got.digest != entry["digest"] {
		t.Errorf("got the digest %s, want the index's", got.digest)
	}
	pull(t, f.layout(t, f.add(dockerIndex, index(others...))), options).
		fails(code.ImageNotFound, "are: windows/"+runtime.GOARCH+", linux/"+runtime.GOARCH+"/v99\n")
	for range maxNesting - 1 {
		pull(t, f.layout(t, entry), options).gives("ours")
		entry = f.add(oci.MediaTypeImageIndex, index(entry))
	}
	pull(t, f.layout(t, entry), options).fails(code.InvalidValue, "nested")
}

func TestTheBestVariantIsChosen(t *testing.T) {
	var entries []oci.Descriptor
	for _, name := range []string{"amd64/v3", "x86_64/", "arm/v6", "arm/v7", "arm64/v9", "arm64/v8"} {
		architecture, variant, _ := strings.Cut(name, "/")
		entries = append(entries, oci.Descriptor{MediaType: dockerManifest, Platform: &oci.Platform{OS: "linux", Architecture: architecture, Variant: variant}})
	}
	for machine, want := range map[string]string{"amd64": "linux/x86_64", "arm": "linux/arm/v7", "arm64": "linux/arm64/v8"} {
		if got := platformName(*must(choose(entries, oci.Platform{OS: "linux", Architecture: machine})).Platform); got != want {
			t.Errorf("%s: got %s, want %s", machine, got, want)
		}
	}
}
