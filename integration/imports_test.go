package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/postern/postern/"

// layers lists the product's folders from the bottom up. A package may import from its own
// entry and from earlier ones. It belongs to the longest entry that contains it.
var layers = []string{
	"internal/code", "internal/sys", "internal/text",
	"internal/network/wire", "internal/network/nlmsg", "internal/network/rtnl", // constants and netlink sockets, which firewall and netns share
	"policy",
	"firewall", "netns", "fs", "seccomp",
	"internal/sandbox", "internal/network",
	"internal/runs", "internal/image",
	"runner",
	"internal/authority", "internal/authoring",
	"internal/service",
	"internal/server",
	"cmd",
}

// notProduct are the folders that may import anything, and that no layer may import.
var notProduct = []string{"docs", "examples", "integration", "packaging"}

// inside reports whether pkg is one of these folders, or below one.
func inside(pkg string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(pkg+"/", folder+"/") })
}

// layerOf returns an index in layers, or -1.
func layerOf(pkg string) int {
	for ; pkg != "."; pkg = filepath.Dir(pkg) {
		if i := slices.Index(layers, pkg); i >= 0 {
			return i
		}
	}
	return -1
}

// listImports returns what each package of the product imports outside its tests:
// our packages by their folders, and all others by their import paths.
func listImports(t *testing.T) (ours, others map[string][]string) {
	t.Helper()
	// The go command caches a test's result until a file or folder that the test itself opened changes.
	err := filepath.Walk("..", func(_ string, info os.FileInfo, err error) error {
		if err == nil && info.Name() == ".git" && info.IsDir() {
			return filepath.SkipDir
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "go", "list", "-buildvcs=false", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")
	cmd.Dir, cmd.Stderr = "..", &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("go list: %v\n%s", err, &stderr)
	}
	ours, others = map[string][]string{}, map[string][]string{}
	for line := range strings.Lines(string(out)) {
		paths := strings.Fields(line)
		pkg := strings.TrimPrefix(paths[0], module)
		if inside(pkg, notProduct...) {
			continue
		}
		ours[pkg] = nil
		for _, path := range paths[1:] {
			if folder, ok := strings.CutPrefix(path, module); ok {
				ours[pkg] = append(ours[pkg], folder)
			} else {
				others[pkg] = append(others[pkg], path)
			}
		}
	}
	return ours, others
}

func TestInternalHasAtMostTwelveFolders(t *testing.T) {
	entries, err := os.ReadDir("../internal")
	if err != nil || len(entries) > 12 {
		t.Errorf("want at most 12 entries in internal, got %d (%v)", len(entries), err)
	}
}

func TestImportsGoDownTheLayers(t *testing.T) {
	ours, _ := listImports(t)
	for pkg, imports := range ours {
		if layerOf(pkg) < 0 {
			t.Errorf("%s is in no layer", pkg)
			continue
		}
		for _, imported := range imports {
			if layer := layerOf(imported); layer < 0 || layer > layerOf(pkg) {
				t.Errorf("%s imports %s, which is not below it", pkg, imported)
			}
		}
	}
}

func TestOnlyPackageContainerImportsLibcontainer(t *testing.T) {
	const container = "internal/sandbox/container"
	_, others := listImports(t)
	var importers []string
	for pkg, imports := range others {
		if slices.ContainsFunc(imports, func(path string) bool { return inside(path, "github.com/opencontainers/runc") }) {
			importers = append(importers, pkg)
		}
	}
	if !slices.Equal(importers, []string{container}) {
		t.Errorf("want only %s to import libcontainer, got %q", container, importers)
	}
}

func TestPoliciesAndVerdictsDoNoIO(t *testing.T) {
	ours, others := listImports(t)
	for _, pure := range []string{"policy", "internal/network/verdict"} {
		if _, exists := ours[pure]; !exists {
			t.Errorf("there is no package %s", pure)
		}
		for pending := []string{pure}; len(pending) > 0; pending = pending[1:] {
			pkg := pending[0]
			pending = append(pending, ours[pkg]...)
			for _, path := range others[pkg] {
				if inside(path, "os", "syscall", "golang.org/x/sys", "net/http") || path == "net" || path == "C" {
					t.Errorf("%s depends on %s, which %s imports", pure, path, pkg)
				}
			}
		}
	}
}

func TestTheFrontEndsGoThroughTheService(t *testing.T) {
	allowed := []string{
		"cmd", "internal/service", "internal/server",
		"policy", "runner", // the public types that the service takes and returns
		"internal/code", "internal/sys", "internal/text",
		"internal/authoring/schema", // constant text, which `postern schema` prints
	}
	ours, _ := listImports(t)
	for pkg, imports := range ours {
		for _, imported := range imports {
			if inside(pkg, "cmd", "internal/server") && !inside(imported, allowed...) {
				t.Errorf("%s imports %s: reach it through internal/service", pkg, imported)
			}
		}
	}
}
