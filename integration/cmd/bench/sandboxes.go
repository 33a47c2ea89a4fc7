package main

import (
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

// The functions here return the argv that runs a command in each sandbox.

func posternArgv(l *lab.Lab, command ...string) []string {
	return slices.Concat([]string{l.Postern, "run", "--allow", "web.example", "--allow", "*.cdn.example", "--allow", lab.Other4 + ":7", "--"}, command)
}

func bubblewrapArgv(command ...string) []string {
	argv := []string{"bwrap", "--unshare-all", "--die-with-parent", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"}
	for _, dir := range systemFolders() {
		argv = append(argv, "--ro-bind", dir, dir)
	}
	return append(argv, command...)
}

// runcArgv uses runc's own default container, which has no network and no
// seccomp filter, over the host's system folders.
func runcArgv(l *lab.Lab, command ...string) ([]string, error) {
	bundle, err := os.MkdirTemp(l.Dir, "runc-")
	if err != nil {
		return nil, err
	}
	if out, err := exec.Command("runc", "spec", "--bundle", bundle).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("runc spec: %w\n%s", err, out)
	}
	config := filepath.Join(bundle, "config.json")
	data, err := os.ReadFile(config)
	if err != nil {
		return nil, err
	}
	var spec specs.Spec
	if err := json.Unmarshal(data, &spec); err != nil {
		return nil, err
	}
	spec.Process.Args, spec.Process.Terminal = command, false
	for _, dir := range systemFolders() {
		spec.Mounts = append(spec.Mounts, specs.Mount{Source: dir, Destination: dir, Type: "bind", Options: []string{"rbind", "ro"}})
	}
	if data, err = json.Marshal(spec); err != nil {
		return nil, err
	}
	if err := os.Mkdir(filepath.Join(bundle, spec.Root.Path), 0o755); err != nil {
		return nil, err
	}
	// The id names machine-wide cgroups.
	return []string{"runc", "run", "--bundle", bundle, "bench-" + rand.Text()}, os.WriteFile(config, data, 0o644)
}

func systemFolders() []string {
	return slices.DeleteFunc([]string{"/usr", "/etc", "/bin", "/lib", "/lib64"}, func(dir string) bool {
		_, err := os.Stat(dir)
		return err != nil
	})
}
