// Package doctor finds out what a host can enforce, by trying. It sends no
// packet out of the namespaces that it makes.
package doctor

import (
	"context"
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/boundary"
	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/internal/runs/registry"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// Check is the outcome for one prerequisite.
type Check struct {
	Name string `json:"name"`
	// Required says that no run works without it. The rest are needed by some.
	Required bool `json:"required"`
	// Status is "ok", "failed", or "skipped" after a failure that it depends on.
	Status  string `json:"status"`
	Message string `json:"message,omitempty"`
	Hint    string `json:"hint,omitempty"`
}

type trial struct {
	name     string
	required bool
	try      func() error
}

// Examiner has what the checks' runs share.
type Examiner struct {
	// Flags are added to each run's policy.
	Flags []policy.Flag
	// Dir is the caller's working folder, or empty if that has been removed.
	Dir string
	// SetCaller fills in whom a call is made for.
	SetCaller func(*runner.Call) error
}

// Examine makes every check, and reports whether runs can work at all.
func (e Examiner) Examine() (checks []Check, ok bool) {
	ok = true
	for _, t := range e.trials() {
		check := Check{Name: t.name, Required: t.required, Status: "skipped"}
		if ok {
			check.Status = "ok"
			if err := t.try(); err != nil {
				problem, _ := errors.AsType[policy.Problem](err)
				check.Status, check.Message, check.Hint, ok = "failed", err.Error(), problem.Hint, !t.required
			}
		}
		checks = append(checks, check)
	}
	return checks, ok
}

func (e Examiner) trials() []trial {
	with := func(flag, value string) func() error {
		return func() error { _, err := e.run([]string{"true"}, policy.Flag{Name: flag, Value: value}); return err }
	}
	return []trial{
		{"runtime folder", true, func() error { _, err := registry.Open(); return err }},
		{"network namespaces", true, func() error { return network(false) }},
		{"veth and nftables", true, func() error { return network(true) }},
		{"sandbox and seccomp", true, with("timeout", "30s")},
		{"resolver", false, e.resolver},
		{"--write in this folder", false, e.writable},
		{"--memory", false, with("memory", "64MiB")},
		{"--cpus", false, with("cpus", "1")},
		{"--pids", false, with("pids", "64")},
		{"icmp grants", false, with("allow", "icmp://a.invalid")},
		{"binary grants", false, e.binaryGrants},
	}
}

// network creates the namespaces and, with withRuleset, their veth and ruleset too.
func network(withRuleset bool) error {
	// With every kind of set and rule, as some are kernel modules of their own.
	everything, _ := policy.Admit(policy.Input{Flags: []policy.Flag{
		{Name: "allow", Value: "a.invalid:1-9"}, {Name: "allow", Value: "udp://192.0.2.0/24:9"},
		{Name: "deny", Value: "192.0.2.1"}, {Name: "unrestricted"},
	}})
	silent := ledger.New(func(ledger.Flow) {}, func(ledger.Denial) {})
	b, err := boundary.Open(boundary.Config{Network: everything.Network, Ledger: silent})
	if err != nil {
		return err
	}
	defer b.Close()
	if withRuleset {
		_, err = b.Ready()
	}
	return err
}

func (e Examiner) run(args []string, flags ...policy.Flag) (runner.Result, error) {
	return e.runWith(nil, args, flags...)
}

func (e Examiner) runWith(file *policy.Source, args []string, flags ...policy.Flag) (runner.Result, error) {
	admitted, report := policy.Admit(policy.Input{File: file, Flags: append(flags, e.Flags...)})
	if !report.Valid {
		return runner.Result{}, report.Errors[0]
	}
	call := runner.Call{Name: "doctor-" + registry.NewID(), Args: args, Policy: admitted, Capture: true}
	if err := e.SetCaller(&call); err != nil {
		return runner.Result{}, err
	}
	result := runner.Run(context.Background(), call)
	if runs, err := registry.Open(); err == nil {
		runs.Forget(call.Name) // `postern ps --all` is for the user's own runs.
	}
	if len(result.Errors) > 0 {
		return result, result.Errors[0]
	}
	return result, nil
}

// resolver asks for a name that is not granted, so that no query leaves the sandbox.
func (e Examiner) resolver() error {
	result, err := e.run([]string{"getent", "hosts", "denied.invalid"},
		policy.Flag{Name: "allow", Value: "a.invalid"}, policy.Flag{Name: "timeout", Value: "10s"}, policy.Flag{Name: "workdir", Value: "/"})
	switch {
	case err != nil:
		return err
	case len(result.Warnings) > 0:
		return result.Warnings[0]
	case len(result.Network.Denied) == 0:
		return policy.Problem{
			Message: "a look-up inside did not reach postern's resolver", Hint: "check that /etc/nsswitch.conf lets hosts use dns",
		}
	}
	return nil
}

// binaryGrants connects from a program that the grant does not name. So nothing
// is dialled, and the denial shows whether the connection's owner was found.
func (e Examiner) binaryGrants() error {
	const grant = `network: {grants: [{host: 192.0.2.1, ports: [9], binary: /usr/bin/true}]}`
	result, err := e.runWith(&policy.Source{Name: "doctor", Dir: "/", Data: []byte(grant)},
		[]string{"bash", "-c", ": </dev/tcp/192.0.2.1/9"}, policy.Flag{Name: "timeout", Value: "10s"})
	if err == nil && (len(result.Network.Denied) == 0 || result.Network.Denied[0].Binary == "") {
		return policy.Problem{
			Message: "postern cannot find the program behind a connection, so grants with a binary deny everything",
			Hint:    "it needs a kernel with CONFIG_INET_DIAG, and to read the command's files in /proc",
		}
	}
	return err
}

func (e Examiner) writable() error {
	if e.Dir == "" {
		return os.NewSyscallError("getwd", unix.ENOENT)
	}
	result, err := e.run([]string{"test", "-w", "."}, policy.Flag{Name: "write", Value: e.Dir})
	if err == nil && result.ExitCode != 0 {
		return policy.Problem{
			Message: strings.TrimSpace("the command's user cannot write " + e.Dir + " " + result.Stderr.Text),
			Hint:    "work in a folder of that user's",
		}
	}
	return err
}
