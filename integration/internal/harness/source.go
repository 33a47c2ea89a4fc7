package harness

import (
	"debug/elf"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
)

// Checkout is the path of a file in the project's source.
func (h *Host) Checkout(name string) string {
	path, err := filepath.Abs(filepath.Join("../..", name))
	h.Must(err)
	return path
}

// Build runs a script that compiles. That may outlast Timeout, so only the
// timeout of the whole test binary bounds it. With -trimpath it shares make's cache.
func (h *Host) Build(dir, script string, args ...string) string {
	h.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(h.Context(), "sh", append([]string{"-ec", script, "build"}, args...)...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(append(cmd.Environ(), "GOPROXY=off", "CGO_ENABLED=1"), h.Env...)
	out, err := cmd.Output()
	if err != nil {
		h.Fatalf("%s: %v\n%s%s", script, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// Release copies the source into a new repository, as one commit with this tag.
func (h *Host) Release(tag string) string {
	h.Helper()
	dir := h.Folder()
	h.Build(h.Checkout("."), `
		git -c safe.directory="$PWD" ls-files -z --cached --others --exclude-standard |
			tar -c --null --ignore-failed-read -T - | tar -x --no-same-owner -C "$1"
		cd "$1"
		git init -q
		git add .
		git -c user.name=lab -c user.email=lab@example commit -qm release
		git tag "$2"`, dir, tag)
	return dir
}

// Loader returns the path of a program's dynamic loader, or "" if it has none.
func (h *Host) Loader(path string) string {
	program, err := elf.Open(path)
	h.Must(err)
	defer program.Close()
	section := program.Section(".interp")
	if section == nil {
		return ""
	}
	name, err := io.ReadAll(section.Open())
	h.Must(err)
	return strings.TrimRight(string(name), "\x00")
}

// DynamicPostern returns the binary under test if that is linked dynamically, and otherwise one that is built as by `go install`.
func (h *Host) DynamicPostern() string {
	if h.Loader(Lab.Postern) != "" {
		return Lab.Postern
	}
	path := h.Folder() + "/postern"
	h.Build(h.Checkout("."), `go build -trimpath -buildvcs=false -ldflags '-s -w' -o "$1" ./cmd/postern`, path)
	return path
}
