package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/integration/internal/lab"
)

// starts times each sandbox's whole process around /bin/true.
func starts(rounds int, sandboxes ...sandbox) (table, error) {
	ms, err := sampleInTurns(rounds, wholeProcess, []string{"/bin/true"}, sandboxes...)
	return tabulateStarts(sandboxes, ms), err
}

func startup(l *lab.Lab) (table, error) {
	t, err := starts(*rounds, postern(l), runc(l, ""), bubblewrap(), pasta(), sandboxRuntime(l))
	if err != nil {
		return nil, err
	}
	return append(t, t.ratio(0, 1).atMost(0.7), t.ratio(0, 2)), nil
}

// callers shows what the other ways to call postern cost.
func callers(l *lab.Lab) (table, error) {
	const user = "4242"
	runtimeDir := filepath.Join("/run", "user-"+user)
	if _, err := output("install", "-d", "-m", "0700", "-o", user, runtimeDir); err != nil {
		return nil, err
	}
	// All go through env and setpriv, so that all pay for those.
	as := func(id string, env ...string) []string {
		return append([]string{"setpriv", "--reuid", id, "--regid", id, "--clear-groups", "env"}, env...)
	}
	root, rootless := postern(l).as("root", as("0")...), postern(l).as("without root", as(user, "XDG_RUNTIME_DIR="+runtimeDir)...)
	t, err := starts(*rounds, root, rootless,
		postern(l).as("under sudo", as("0", "SUDO_UID="+user, "SUDO_GID="+user, "SUDO_USER=someone")...),
		postern(l, "--memory", "1GiB", "--pids", "512").as("root, with limits", as("0")...))
	if err != nil {
		return nil, err
	}
	var sizes table
	for _, s := range []sandbox{root, rootless} {
		before := processes()
		stop, err := gather(s)
		sizes = append(sizes, row{what: "memory, " + s.name, value: proportionalSize(before) / crowdSize, unit: "MiB"})
		if err := errors.Join(err, stop()); err != nil {
			return nil, fmt.Errorf("%s: %w", s.name, err)
		}
	}
	return slices.Concat(t, table{t.ratio(1, 0).atMost(1.3)}, sizes, table{sizes.difference(1, 0).atMost(3)}), nil
}

// grants adds 997 names to the usual three.
func grants(l *lab.Lab) (table, error) {
	var names, flags []string
	for n := range 997 {
		names = append(names, fmt.Sprintf("service-%d.team-%d.example", n, n%20))
		flags = append(flags, "--allow", names[n])
	}
	file := filepath.Join(l.Dir, "grants.yaml")
	if err := os.WriteFile(file, []byte("network:\n  grants:\n    - "+strings.Join(names, "\n    - ")+"\n"), 0o644); err != nil {
		return nil, err
	}
	t, err := starts(*rounds, postern(l).as("3 grants"), postern(l, flags...).as("1,000 as flags"),
		postern(l, "--policy", file).as("1,000 in YAML"))
	if err != nil {
		return nil, err
	}
	theirs, err := starts(*rounds/6+1, sandboxRuntime(l).as("sandbox-runtime, 3"), sandboxRuntime(l, names...).as("sandbox-runtime, 1,000"))
	if err != nil {
		return nil, err
	}
	return append(append(t, theirs...), t.ratio(1, 0).atMost(1.3), t.ratio(2, 0).atMost(1.3), theirs.ratio(1, 0)), nil
}
