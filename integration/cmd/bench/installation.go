package main

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/postern/postern/integration/internal/lab"
)

// A package may grant only names, so both sides use these and not threeGrants.
const benchPolicy = `{network: {grants: [web.example, "*.cdn.example", "other.example:7"]}}`

// installation times a call of a small package against a plain run with the same policy.
func installation(l *lab.Lab) (table, error) {
	dir, err := os.MkdirTemp(l.Dir, "package-")
	if err != nil {
		return nil, err
	}
	if err := installPackage(l, dir); err != nil {
		return nil, err
	}
	sides := []sandbox{
		prefixed("run --installation", l.Postern, "run", "--installation", "bench/true"),
		prefixed("plain run", l.Postern, "run", "--policy", filepath.Join(dir, "policy.yaml"), "--", "/bin/true"),
	}
	ms, err := sampleInTurns(*rounds, wholeProcess, nil, sides...)
	if err != nil {
		return nil, err
	}
	t := tabulateStarts(sides, ms)
	return append(t, t.ratio(0, 1).atMost(1.25)), nil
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
	var added struct{ Ref string }
	call := func(args ...string) error {
		out, err := output(slices.Concat([]string{l.Postern}, args, []string{"--json"})...)
		if err != nil {
			return err
		}
		return json.Unmarshal(out, &added)
	}
	if err := call("workspace", "add", "bench", "--admin", "admin"); err != nil {
		return err
	}
	if err := call("package", "add", filepath.Join(dir, "package.yaml")); err != nil {
		return err
	}
	return call("installation", "add", added.Ref, "--workspace", "bench", "--actor", "admin")
}
