package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/postern/postern/integration/internal/lab"
)

// A package may grant only names, so both sides use these and not posternArgv's.
const benchPolicy = `{network: {grants: [web.example, "*.cdn.example", "other.example:7"]}}`

// installation times a call of a small package against a plain run with the same policy.
func installation(l *lab.Lab) ([]row, error) {
	dir, err := os.MkdirTemp(l.Dir, "package-")
	if err != nil {
		return nil, err
	}
	if err := installPackage(l, dir); err != nil {
		return nil, err
	}
	ms, err := takeTurns(*rounds,
		wholeProcess(l.Postern, "run", "--installation", "bench/true"),
		wholeProcess(l.Postern, "run", "--policy", filepath.Join(dir, "policy.yaml"), "--", "/bin/true"))
	if err != nil {
		return nil, err
	}
	return []row{
		{"run --installation", ms[0], "ms", fmt.Sprintf("medians of %d, taking turns", *rounds)},
		{"plain run, same grants", ms[1], "ms", ""},
		{"ratio", ms[0] / ms[1], "times", "the target is at most 1.25"},
	}, nil
}

// installPackage writes the policy and a package into dir, and installs bench/true in the lab's store.
func installPackage(l *lab.Lab, dir string) error {
	write := func(name string, data []byte) error { return os.WriteFile(filepath.Join(dir, name), data, 0o644) }
	if err := errors.Join(
		os.Mkdir(filepath.Join(dir, "dist"), 0o755),
		write("dist/code", make([]byte, 16<<10)),
		write("dist/data", make([]byte, 4<<10)),
		write("policy.yaml", []byte(benchPolicy)),
		write("package.yaml", []byte("name: 'true'\ncommand: [/bin/true]\nfiles: dist\npolicy: "+benchPolicy)),
	); err != nil {
		return err
	}
	var printed struct{ Ref string }
	postern := func(args ...string) error {
		out, err := exec.Command(l.Postern, append(args, "--json")...).CombinedOutput()
		if err != nil {
			return fmt.Errorf("postern %q: %w\n%s", args, err, out)
		}
		return json.Unmarshal(out, &printed)
	}
	if err := postern("workspace", "add", "bench", "--admin", "admin"); err != nil {
		return err
	}
	if err := postern("package", "add", filepath.Join(dir, "package.yaml")); err != nil {
		return err
	}
	return postern("installation", "add", printed.Ref, "--workspace", "bench", "--actor", "admin")
}
