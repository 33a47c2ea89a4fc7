package image

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/internal/text/reference"
)

const frozenHex = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

// frozen is a cache of the first format, for the architecture ARCH. Never change it.
var frozen = map[string]string{
	"images/sha256-" + frozenHex + "-ARCH/root/which": "frozen",
	"images/sha256-" + frozenHex + "-ARCH/image.json": `{"env":["A=b"],"entrypoint":["cat"],"cmd":["/which"],` +
		`"workingDir":"/app","user":"app","bytes":2048}`,
	"names/KEY": `{"uid":4242,"reference":"registry.example/app:v1","digest":"sha256:` + frozenHex + `",` +
		`"architecture":"ARCH","pulled":"2026-01-02T15:04:05Z"}`,
}

var frozenKeys = map[string]string{
	"amd64": "2416dff36e333a8bda14348151c9a4a6bdd2d22b68e09e5c29f220d53aa8e8ed",
	"arm64": "0e891c7a15a9a51bc91fb8d531d6b744ecc06ccd1b9e2be9fe45c32611064551",
}

// frozenImage writes that cache, and gets its image.
func frozenImage(t *testing.T) (Cache, *Image) {
	t.Helper()
	cache := Cache{Dir: t.TempDir(), Caller: account.Caller{Account: account.Account{UID: 4242}}}
	fill := strings.NewReplacer("ARCH", runtime.GOARCH, "KEY", frozenKeys[runtime.GOARCH]).Replace
	for name, text := range frozen {
		name = filepath.Join(cache.Dir, "postern-images-v1", fill(name))
		if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(fill(text)), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	ref := reference.Reference{Kind: reference.Registry, Host: "registry.example", Repository: "app", Tag: "v1"}
	image, err := cache.Get(t.Context(), Request{Reference: ref, Pull: Never})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(image.Release)
	return cache, image
}

func TestAnImageIsOpenedInItsCacheWhateverIsAtItsPath(t *testing.T) {
	cache, image := frozenImage(t)
	if err := errors.Join(os.Rename(cache.Dir+"/"+format, cache.Dir+"/moved"), os.MkdirAll(image.Dir+"/planted", 0o700)); err != nil {
		t.Fatal(err)
	}
	dir, err := image.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	if names, err := dir.Readdirnames(0); !slices.Equal(names, []string{"which"}) {
		t.Errorf("got %q, %v", names, err)
	}
}

func TestACacheOfTheFirstFormatOpens(t *testing.T) {
	_, image := frozenImage(t)
	which, _ := os.ReadFile(image.Dir + "/which")
	c, e := image.Config, image.Entry
	got := slices.Concat(c.Env, c.Entrypoint, c.Cmd, []string{c.WorkingDir, c.User, string(which), e.Image})
	want := []string{"A=b", "cat", "/which", "/app", "app", "frozen", "registry.example/app@sha256:" + frozenHex}
	if !slices.Equal(got, want) || e.Bytes != 2048 || e.Pulled.Year() != 2026 {
		t.Errorf("want %q, got %q in %+v", want, got, e)
	}
}
