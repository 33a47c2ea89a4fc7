package source

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/internal/text/reference"
	"github.com/postern/postern/policy"
)

type object = map[string]any

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func asJSON(value any) string { return string(must(json.Marshal(value))) }

func plain(text string) string { return text }

func gzipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	must(io.WriteString(w, text))
	check(w.Close())
	return out.String()
}

func zstandard(text string) string {
	return string(must(zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))).EncodeAll([]byte(text), nil))
}

// files maps the names in a layout or an archive to their content. "-> TARGET" is a link in an archive.
type files map[string]string

func blobName(digest any) string { return blobFolder + strings.TrimPrefix(digest.(string), "sha256:") }

func (f files) add(mediaType, content string) object {
	digest := digestOf([]byte(content))
	f[blobName(digest)] = content
	return object{"mediaType": mediaType, "digest": digest, "size": len(content)}
}

func configFor(layers ...string) object {
	var ids []string
	for _, layer := range layers {
		ids = append(ids, digestOf([]byte(layer)))
	}
	return object{"os": "linux", "architecture": runtime.GOARCH, "config": object{"Cmd": []string{"run"}}, "rootfs": object{"type": "layers", "diff_ids": ids}}
}

// parts are an image of one layer, for a test to change before it is stored.
type parts struct{ manifest, config, layer object }

func (f files) image(content string, compress func(string) string, change ...func(parts)) object {
	p := parts{object{"schemaVersion": 2}, configFor(content), f.add(oci.MediaTypeImageLayer, compress(content))}
	for _, apply := range change {
		apply(p)
	}
	p.manifest["layers"] = []object{p.layer}
	if p.manifest["config"] == nil {
		p.manifest["config"] = f.add(oci.MediaTypeImageConfig, asJSON(p.config))
	}
	return f.add(oci.MediaTypeImageManifest, asJSON(p.manifest))
}

func index(entries ...object) string { return asJSON(object{"schemaVersion": 2, "manifests": entries}) }

func tagged(entry object, tag string) object {
	entry["annotations"] = object{oci.AnnotationRefName: tag}
	return entry
}

func on(entry object, system, architecture, variant string) object {
	entry["platform"] = object{"os": system, "architecture": architecture, "variant": variant}
	return entry
}

func write(path, content string) string {
	check(os.MkdirAll(filepath.Dir(path), 0o755))
	check(os.WriteFile(path, []byte(content), 0o755))
	return path
}

// layout writes a folder, and returns its reference.
func (f files) layout(t *testing.T, entries ...object) string {
	dir := t.TempDir()
	f["index.json"] = index(entries...)
	for name, content := range f {
		write(dir+"/"+name, content)
	}
	return "oci:" + dir
}

func (f files) tar() string {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for name, content := range f {
		if target, ok := strings.CutPrefix(content, "-> "); ok {
			check(w.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}))
			continue
		}
		check(w.WriteHeader(&tar.Header{Name: name, Size: int64(len(content))}))
		must(io.WriteString(w, content))
	}
	check(w.Close())
	return out.String()
}

func archiveOf(t *testing.T, content string) string {
	return "docker-archive:" + write(t.TempDir()+"/image.tar", content)
}

func optionsFor(t *testing.T) Options {
	caller := account.Caller{Account: account.Account{UID: os.Geteuid(), GID: os.Getegid(), Home: t.TempDir()}}
	return Options{Caller: caller, TempDir: t.TempDir(), patience: 5 * time.Second}
}

// outcome is the layers' content, joined, or an error.
type outcome struct {
	t               *testing.T
	digest, content string
	err             error
}

func pull(t *testing.T, text string, options Options) outcome {
	image, err := Open(t.Context(), must(reference.Parse(text)), options)
	if err != nil {
		return outcome{t: t, err: err}
	}
	defer image.Close()
	var all strings.Builder
	for _, layer := range image.Layers {
		err := layer.Read(t.Context(), nil, func(r io.Reader) error {
			_, err := io.Copy(&all, r)
			return err
		})
		if err != nil {
			return outcome{t: t, err: err}
		}
	}
	return outcome{t, image.Digest, all.String(), nil}
}

func (o outcome) gives(content string) outcome {
	o.t.Helper()
	if o.err != nil || o.content != content {
		o.t.Errorf("got %.60q, %v, want %.60q", o.content, o.err, content)
	}
	return o
}

func (o outcome) text() string {
	found, _ := errors.AsType[policy.Problem](o.err)
	return found.Message + "\n" + found.Hint
}

func (o outcome) fails(code string, words ...string) outcome {
	o.t.Helper()
	ok := hasCode(o.err, code)
	for _, word := range words {
		ok = ok && strings.Contains(o.text(), word)
	}
	if !ok {
		o.t.Errorf("got %#v, want %s with %q", o.err, code, words)
	}
	return o
}

func (o outcome) hides(secrets ...string) {
	o.t.Helper()
	for _, secret := range secrets {
		if strings.Contains(o.text(), secret) {
			o.t.Errorf("%q is in: %s", secret, o.text())
		}
	}
}
