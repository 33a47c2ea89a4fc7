package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/postern/postern/integration/internal/lab"
)

// largePackage times a call of a package with 20,000 files against one of a package with one.
func largePackage(l *lab.Lab) (table, error) {
	if _, err := output(l.Postern, "workspace", "add", "sizes", "--admin", "admin"); err != nil {
		return nil, err
	}
	var sides []sandbox
	var once table
	for _, files := range []int{1, 20_000} {
		name := fmt.Sprint("files-", files)
		manifest, err := writePackage(filepath.Join(l.Dir, name), files)
		if err != nil {
			return nil, err
		}
		began := time.Now()
		out, err := output(l.Postern, "package", "add", manifest, "--json")
		adding := time.Since(began)
		var added struct{ Ref string }
		if err := errors.Join(err, json.Unmarshal(out, &added)); err != nil {
			return nil, err
		}
		if _, err := output(l.Postern, "installation", "add", added.Ref, "--workspace", "sizes", "--actor", "admin"); err != nil {
			return nil, err
		}
		call := []string{l.Postern, "run", "--installation", "sizes/" + name}
		began = time.Now()
		if _, err := output(call...); err != nil {
			return nil, err
		}
		once = table{
			{what: "package add, " + name, value: adding.Seconds(), unit: "s"},
			{what: "first call, " + name, value: time.Since(began).Seconds(), unit: "s"},
		}
		sides = append(sides, prefixed(name, call...))
	}
	ms, err := sampleInTurns(*rounds, wholeProcess, nil, sides...)
	if err != nil {
		return nil, err
	}
	t := tabulateStarts(sides, ms)
	return append(append(t, t.difference(1, 0).atMost(100)), once...), nil
}

// writePackage lays out different files of about 2 KiB as npm does, ten to a module. It returns the manifest's path.
func writePackage(dir string, files int) (string, error) {
	for n := range files {
		module := fmt.Sprintf("%s/dist/node_modules/module-%d", dir, n/10)
		text := strings.Repeat(fmt.Sprintf("// line of file %d\n", n), 100)
		name := fmt.Sprintf("%s/%d.js", module, n)
		if err := errors.Join(os.MkdirAll(module, 0o755), os.WriteFile(name, []byte(text), 0o644)); err != nil {
			return "", err
		}
	}
	manifest := filepath.Join(dir, "package.yaml")
	return manifest, os.WriteFile(manifest, []byte("name: "+filepath.Base(dir)+"\ncommand: [/bin/true]\nfiles: dist"), 0o644)
}
