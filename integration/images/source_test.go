//go:build integration

package images

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
	"github.com/postern/postern/integration/internal/oci"
)

// greeter writes an image whose command prints text. Its layers are not compressed.
func greeter(h *harness.Host, text string) oci.Layout {
	image := h.Static().With(oci.File("greeting", text))
	image.Cmd, image.Gzip = []string{"cat", "/greeting"}, false
	return h.Layout(image)
}

// pullAnew runs an image's own command with an empty cache.
func pullAnew(h *harness.Host, flags string) harness.Result {
	h.Helper()
	h.UseImages()
	return h.Run("--image " + flags)
}

// storeBlob adds a string, or else a value as JSON, to a layout.
func storeBlob(h *harness.Host, layout oci.Layout, mediaType string, value any) oci.Descriptor {
	text, ok := value.(string)
	if !ok {
		data, err := json.Marshal(value)
		h.Must(err)
		text = string(data)
	}
	blob := oci.Descriptor{MediaType: mediaType, Digest: fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text))), Size: int64(len(text))}
	h.Write(layout.Blob(blob), text)
	return blob
}

func TestARegistryThatNeedsALogin(t *testing.T) {
	root := harness.New(t)
	layout := greeter(root, "private")
	for _, auth := range []oci.Auth{oci.Basic, oci.Token} {
		registry := root.Registry(auth)
		ref := registry.Add(layout, "team/app:v1")
		root.Env = []string{"DOCKER_CONFIG=" + root.Folder()}
		pullAnew(root, ref).Refused("IMAGE_NOT_FOUND").Says("docker login " + registry.Name)
		registry.Login("not-the-password")
		r := pullAnew(root, ref).Refused("IMAGE_NOT_FOUND")
		r.Says("refuses the login").Expect(!strings.Contains(r.Out+r.Err, "not-the-password"), "no password in the error")
		file := registry.Login(oci.Password)
		pullAnew(root, ref).Prints("private")
		root.Sh("--image "+ref, "env | grep -c -e DOCKER -e "+oci.Password+" || true; test ! -e "+file).Prints("0")
		pullAnew(root, ref+"0").Refused("IMAGE_NOT_FOUND").Says("no such image")
	}
	pullAnew(root, root.Registry(oci.AnonymousToken).Add(layout, "library/app:v1")).Prints("private")
}

func TestACredentialHelperRunsAsTheCaller(t *testing.T) {
	root := harness.New(t)
	registry := root.Registry(oci.Token)
	ref := registry.Add(greeter(root, "private"), "team/app:v1")
	harness.EachCaller(t, func(h *harness.Host) {
		h.Write("config.json", `{"credsStore": "lab"}`)
		h.Must(os.Chmod(h.Write("docker-credential-lab", fmt.Sprintf(`#!/bin/sh
			echo $1 $(cat) $(id -ru) $(id -u) $(id -G) > %s/asked
			echo '{"Username": "%s", "Secret": "%s"}'`, h.Dir, oci.User, oci.Password)), 0o755))
		h.Env = append(h.Env, "DOCKER_CONFIG="+h.Dir, "PATH="+h.Dir+":"+os.Getenv("PATH"))
		pullAnew(h, ref).Prints("private")
		want := "get " + registry.Name + " 4242 4242 4242\n"
		if strings.HasSuffix(h.Name(), "/root") {
			want = "get " + registry.Name + " 0 0 0"
		}
		if got := h.Read("asked"); !strings.HasPrefix(got, want) {
			h.Errorf("the helper recorded %q, want %q", got, want)
		}
	})
}

func TestUnderSudoAnImagesFilesAreOpenedAsTheCaller(t *testing.T) {
	h := harness.New(t)
	layout, registry := greeter(h, "hello"), h.Registry(oci.Basic)
	h.Exec("tar", "-C", layout.Dir, "-czf", "image.tgz", ".").Exits(0)
	cases := map[string]string{
		layout.Blob(layout.Layers[1]): layout.Ref(),
		h.Path("image.tgz"):           "docker-archive:image.tgz",
		registry.Login(oci.Password):  registry.Add(layout, "app:v1"),
	}
	h.UnderSudo()
	for file, ref := range cases {
		h.Must(os.Chmod(file, 0o600))
		pullAnew(h, ref).Refused("IMAGE_UNAVAILABLE").Says(filepath.Base(file), "permission denied")
		h.Must(os.Chmod(file, 0o644))
		pullAnew(h, ref).Prints("hello")
	}
}

func TestAPullUsesTheUpstreamProxyAndAuthorities(t *testing.T) {
	h := harness.New(t)
	registry := h.Registry(oci.Token)
	ref := registry.Add(greeter(h, "hello"), "app:v1")
	registry.Login(oci.Password)
	url, log := h.UpstreamProxy()
	h.Write("lab.pem", h.Read(lab.CABundle))
	h.Replace(lab.CABundle, "")
	h.Replace("/etc/resolv.conf", "")
	h.Env = append(h.Env, "SSL_CERT_DIR="+h.Folder())

	proxy := " --upstream-proxy " + url
	pullAnew(h, ref).Refused("IMAGE_UNAVAILABLE").Says("--upstream-proxy")
	pullAnew(h, ref+proxy).Refused("IMAGE_UNAVAILABLE").Says("--upstream-ca")
	r := pullAnew(h, ref+strings.Replace(proxy, harness.ProxyPassword, "mistyped", 1)).Refused("IMAGE_UNAVAILABLE")
	r.Says("through the upstream proxy").Expect(!strings.Contains(r.Out+r.Err, "mistyped"), "no password in the error")
	r = pullAnew(h, ref+proxy+" --upstream-ca lab.pem")
	r.Prints("hello").Expect(!strings.Contains(fmt.Sprint(r.Warnings), "--upstream-ca"), "no warning about a flag that was needed, got %v", r.Warnings)
	r.Expect(strings.Contains(log(), "CONNECT "+registry.Name+":443"), "a tunnel in the proxy's log:\n%s", log())
}

func TestAnIndexWithZstdAndDockerManifests(t *testing.T) {
	const docker = "application/vnd.docker."
	h := harness.New(t)
	registry := h.Registry(oci.Open)
	ours, theirs := greeter(h, "ours"), greeter(h, "theirs")
	encoder, err := zstd.NewWriter(nil)
	h.Must(err)
	for i, layer := range ours.Layers {
		ours.Layers[i] = storeBlob(h, ours, layer.MediaType+"+zstd", string(encoder.EncodeAll([]byte(h.Read(ours.Blob(layer))), nil)))
		theirs.Layers[i].MediaType = docker + "image.rootfs.diff.tar"
	}
	theirs.Config.MediaType, theirs.Manifest.MediaType = docker+"container.image.v1+json", docker+"distribution.manifest.v2+json"
	type entry struct {
		oci.Descriptor
		Platform map[string]string `json:"platform"`
	}
	push := func(layout oci.Layout, tag, mediaType string, manifest map[string]any) (string, oci.Descriptor) {
		manifest["schemaVersion"], manifest["mediaType"] = 2, mediaType
		layout.Manifest = storeBlob(h, layout, mediaType, manifest)
		return registry.Add(layout, "app:"+tag), layout.Manifest
	}
	_, ours.Manifest = push(ours, "zstd", ours.Manifest.MediaType, map[string]any{"config": ours.Config, "layers": ours.Layers})
	ref, manifest := push(theirs, "docker", theirs.Manifest.MediaType, map[string]any{"config": theirs.Config, "layers": theirs.Layers})
	pullAnew(h, ref).Prints("theirs")

	entries := []entry{
		{manifest, map[string]string{"os": "linux", "architecture": "s390x"}},
		{ours.Manifest, map[string]string{"os": "linux", "architecture": runtime.GOARCH}},
	}
	ref, index := push(ours, "both", "application/vnd.oci.image.index.v1+json", map[string]any{"manifests": entries})
	pinned := registry.Name + "/app@" + index.Digest
	pullAnew(h, ref).Prints("ours")
	h.Postern("run", "--json", "--image", ref).Exits(0).Says(pinned)
	pullAnew(h, pinned).Prints("ours")
	ref, _ = push(theirs, "other", docker+"distribution.manifest.list.v2+json", map[string]any{"manifests": entries[:1]})
	pullAnew(h, ref).Refused("IMAGE_NOT_FOUND").Says("linux/s390x")
}

func TestABlobThatARegistryCorruptsIsRefused(t *testing.T) {
	h := harness.New(t)
	layout, registry := greeter(h, "hello"), h.Registry(oci.Open)
	registry.Add(layout, "sound:v1")
	registry.Add(layout, "corrupt:v1")
	corrupt := strings.Replace(h.Read(layout.Blob(layout.Layers[1])), "hello", "jello", 1)
	plain := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v2/corrupt/blobs/"+layout.Layers[1].Digest {
			fmt.Fprint(w, corrupt)
		} else {
			registry.ServeHTTP(w, r)
		}
	}))
	defer plain.Close()
	host := plain.Listener.Addr().String()
	pullAnew(h, host+"/corrupt:v1").Refused("DIGEST_MISMATCH").Says("layer 2")
	h.Run("--image " + host + "/sound:v1").Prints("hello") // the same digest, in the same cache
}
