package main

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/postern/postern/integration/internal/lab"
)

// sandbox is one way to run a command.
type sandbox struct {
	name string
	// argv prepares one call. Its work is not timed.
	argv func(command ...string) ([]string, error)
}

// prefixed is a sandbox that is only a command line.
func prefixed(name string, prefix ...string) sandbox {
	return sandbox{name, func(command ...string) ([]string, error) { return slices.Concat(prefix, command), nil }}
}

func noSandbox() sandbox { return prefixed("no sandbox") }

// threeGrants are one of each kind. The first reaches the benchmark's servers.
func threeGrants() []string {
	return []string{"--allow", fmt.Sprintf("%s:%d,%d", server, bulkPort, briefPort), "--allow", "*.cdn.example",
		"--allow", lab.Other4 + ":7"}
}

func postern(l *lab.Lab, flags ...string) sandbox {
	return prefixed("postern", slices.Concat([]string{l.Postern, "run"}, threeGrants(), flags, []string{"--"})...)
}

// as gives s another name, and commands to go through first.
func (s sandbox) as(name string, through ...string) sandbox {
	return sandbox{name, func(command ...string) ([]string, error) {
		argv, err := s.argv(command...)
		return slices.Concat(through, argv), err
	}}
}

// bubblewrap has no network and no seccomp filter.
func bubblewrap() sandbox {
	argv := []string{"bwrap", "--unshare-all", "--die-with-parent", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"}
	for _, dir := range systemFolders() {
		argv = append(argv, "--ro-bind", dir, dir)
	}
	return prefixed("bubblewrap", argv...)
}

// pasta has a network of its own with no filter, and the host's files.
func pasta() sandbox {
	return prefixed("pasta", "pasta", "--config-net", "--quiet", "--foreground", "--runas", "0", "--")
}

// sandboxRuntime reaches the names through its proxy.
func sandboxRuntime(l *lab.Lab, names ...string) sandbox {
	return sandbox{"sandbox-runtime", func(command ...string) ([]string, error) {
		settings, err := writeJSON(l, map[string]map[string][]string{
			"network":    {"allowedDomains": append([]string{server, "*.cdn.example", "other.example"}, names...), "deniedDomains": {}},
			"filesystem": {"denyRead": {}, "allowWrite": {}, "denyWrite": {}},
		})
		return slices.Concat([]string{*srt, "--settings", settings, "--"}, command), err
	}}
}

// runc uses its own default container, which has no network and no seccomp
// filter. Its root is that folder, or if root is empty, the host's system folders.
func runc(l *lab.Lab, root string) sandbox {
	return sandbox{"runc", func(command ...string) ([]string, error) {
		bundle, err := runcBundle(l, root, command)
		// The id names machine-wide cgroups.
		return []string{"runc", "run", "--bundle", bundle, "bench-" + rand.Text()}, err
	}}
}

func runcBundle(l *lab.Lab, root string, command []string) (string, error) {
	bundle, err := os.MkdirTemp(l.Dir, "runc-")
	if err != nil {
		return "", err
	}
	if out, err := exec.Command("runc", "spec", "--bundle", bundle).CombinedOutput(); err != nil {
		return "", fmt.Errorf("runc spec: %w\n%s", err, out)
	}
	config := filepath.Join(bundle, "config.json")
	data, err := os.ReadFile(config)
	if err != nil {
		return "", err
	}
	var spec specs.Spec
	if err := json.Unmarshal(data, &spec); err != nil {
		return "", err
	}
	spec.Process.Args, spec.Process.Terminal = command, false
	spec.Mounts = slices.DeleteFunc(spec.Mounts, func(m specs.Mount) bool { return m.Type == "cgroup" })
	if root == "" {
		for _, dir := range systemFolders() {
			spec.Mounts = append(spec.Mounts, specs.Mount{Source: dir, Destination: dir, Type: "bind", Options: []string{"rbind", "ro"}})
		}
	}
	spec.Root.Path = cmp.Or(root, filepath.Join(bundle, spec.Root.Path))
	if data, err = json.Marshal(spec); err != nil {
		return "", err
	}
	if err := os.MkdirAll(spec.Root.Path, 0o755); err != nil {
		return "", err
	}
	return bundle, os.WriteFile(config, data, 0o644)
}

func systemFolders() []string {
	return slices.DeleteFunc([]string{"/usr", "/etc", "/bin", "/lib", "/lib64"}, func(dir string) bool {
		_, err := os.Stat(dir)
		return err != nil
	})
}

func writeJSON(l *lab.Lab, value any) (string, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return "", err
	}
	name := filepath.Join(l.Dir, rand.Text()+".json")
	return name, os.WriteFile(name, data, 0o644)
}
