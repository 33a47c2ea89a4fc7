package service

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// No call here starts a sandbox. The integration tests do that.

// readJSON fails unless the file has exactly one value.
func readJSON[T any](t *testing.T, path string) (value T) {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	must(t, json.Unmarshal(data, &value))
	return value
}

func TestARefusedCallWritesItsFiles(t *testing.T) {
	caller := newCaller(t, nil)
	svc := For(caller)
	call := Call{Policy: PolicyRequest{Flags: flag("timeout", "soon")}, ResultFile: "result", EventsFile: "events"}
	// The second call could not lock the files if the first had left them open.
	for _, refuse := range []func() Outcome{
		func() Outcome { return svc.Start(t.Context(), call).Wait() },
		func() Outcome { return svc.Refuse(call, policy.Problem{Code: code.Syntax, Message: "unknown flag"}) },
	} {
		outcome := refuse()
		result, event := readJSON[runner.Result](t, caller.Dir+"/result"), readJSON[runner.Event](t, caller.Dir+"/events")
		if result.ID != outcome.ID || result.Status != runner.Refused || len(result.Errors) != 1 {
			t.Errorf("the result of %s: %+v", outcome.ID, result)
		}
		if event.ID != outcome.ID || event.Type != "ended" {
			t.Errorf("the event of %s: %+v", outcome.ID, event)
		}
	}
	info, err := os.Stat(caller.Dir + "/result")
	must(t, err)
	if info.Mode().Perm() != 0o600 {
		t.Errorf("the result has mode %v under the caller's umask of 077", info.Mode())
	}
}

func TestAResultCannotOverwriteThePolicy(t *testing.T) {
	caller := newCaller(t, map[string]string{"p.yaml": "{}"})
	call := Call{Args: []string{"true"}, Policy: PolicyRequest{File: "p.yaml"}, ResultFile: caller.Dir + "/p.yaml"}
	outcome := For(caller).Start(t.Context(), call).Wait()
	if len(outcome.Errors) != 1 || outcome.Errors[0].Flag != "--result" {
		t.Errorf("%+v", outcome.Errors)
	}
	if kept := readJSON[map[string]any](t, caller.Dir+"/p.yaml"); len(kept) > 0 {
		t.Errorf("the policy is now %v", kept)
	}
}

func TestAPreparedCallIsTheCallersAndGuardsItsFiles(t *testing.T) {
	caller := newCaller(t, map[string]string{"p.yaml": "{}", "c.yaml": "{}"})
	svc := For(caller)
	request := Call{Policy: PolicyRequest{File: "p.yaml", Ceilings: []string{"c.yaml"}}, ResultFile: "result", EventsFile: "events"}
	run := &Run{service: svc, call: request, outputs: &outputs{service: svc, call: request}}
	call, err := run.prepare(t.Context(), runner.Call{})
	must(t, err)
	if c := call.Caller; c.Name != "alice" || c.Dir != caller.Dir || c.Umask != 0o077 || !slices.Equal(call.Environ, caller.Environ) {
		t.Errorf("the call is for %+v, with %q", c, call.Environ)
	}
	if !slices.Equal(call.Protect, []string{"p.yaml", "c.yaml", "result", "events"}) {
		t.Errorf("protected: %q", call.Protect)
	}
	for _, path := range []string{"store.db", ".local/state/postern"} {
		if !slices.Contains(call.Conceal, filepath.Join(caller.Dir, path)) {
			t.Errorf("%s is not among the concealed %q", path, call.Conceal)
		}
	}
}

func TestACallCanBeStoppedWhileItsCallerIsLookedUp(t *testing.T) {
	caller, found := newCaller(t, nil), make(chan struct{})
	svc := Lazy(func() (account.Caller, error) {
		<-found
		return caller, nil
	}, nil)
	defer close(found)
	run := svc.Start(t.Context(), Call{Args: []string{"true"}})
	run.Stop()
	if outcome := run.Wait(); !outcome.Cancelled() || outcome.ID != run.ID() {
		t.Errorf("%+v", outcome.Result)
	}
}

func TestARefusedCallOfAnInstallationIsAuditedOnce(t *testing.T) {
	svc := For(newCaller(t, map[string]string{"package.yaml": "{name: tool, command: [/bin/true]}"}))
	store := svc.Store(StoreRequest{})
	_, err := store.AddWorkspace("acme", WorkspaceChange{Admins: []string{"alice"}})
	must(t, err)
	tool, err := store.AddPackage("package.yaml", false)
	must(t, err)
	_, err = store.Install(tool.Ref, "acme", "", InstallationChange{})
	must(t, err)

	audit := func() (entries []AuditEntry) {
		for entry, err := range store.Audit("acme", Window{}) {
			must(t, err)
			entries = append(entries, entry)
		}
		return entries
	}
	for by, call := range map[string]Call{
		"the store":   {Installation: "acme/tool", Policy: PolicyRequest{Flags: flag("allow", "a.example")}},
		"the service": {Installation: "acme/tool", ResultFile: "missing/result"},
		"the runner":  {Installation: "acme/tool", Name: "not a name"},
	} {
		before := audit()
		outcome := svc.Start(t.Context(), call).Wait()
		added := audit()[len(before):]
		if outcome.Status != runner.Refused || len(added) != 1 || added[0].Outcome != "refused" || added[0].Actor != "alice" {
			t.Errorf("refused by %s: %+v, and the audit has %+v", by, outcome.Errors, added)
		}
	}
	// A session that was left open would still freeze the installation.
	_, err = store.RemoveInstallation("acme/tool")
	must(t, err)
}
