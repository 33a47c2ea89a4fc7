package service

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/policy"
)

// newCaller has this process's user id, but a name, folder, umask and variables of its own.
func newCaller(t *testing.T, files map[string]string) account.Caller {
	t.Helper()
	t.Setenv("XDG_RUNTIME_DIR", t.TempDir())
	dir := t.TempDir()
	for name, content := range files {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	user := account.Account{UID: os.Geteuid(), GID: os.Getegid(), Name: "alice", Home: dir}
	return account.Caller{Account: user, Dir: dir, Umask: 0o077, Environ: []string{"POSTERN_STORE=store.db"}}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refusalIn(t *testing.T, err error) Refusal {
	t.Helper()
	refusal, ok := errors.AsType[Refusal](err)
	if !ok {
		t.Fatalf("got %v, want a refusal", err)
	}
	return refusal
}

func TestRelativePathsStartInTheCallersFolder(t *testing.T) {
	caller := newCaller(t, map[string]string{"p.yaml": "network: {grants: [a.example]}"})
	t.Chdir(t.TempDir())
	must(t, os.WriteFile("p.yaml", []byte("network: {grants: [b.example]}"), 0o600))
	for destination, want := range map[string]bool{"a.example": true, "b.example": false} {
		answer, err := For(caller).Explain(ExplainRequest{Destination: destination, Policy: PolicyRequest{File: "p.yaml"}})
		if err != nil || answer.Allowed != want {
			t.Errorf("%s: %+v, %v", destination, answer.Answer, err)
		}
	}

	caller.Dir = ""
	if _, err := For(caller).Validate(PolicyRequest{File: "p.yaml"}); err == nil {
		t.Error("a caller with no folder read a file in the process's")
	}
}

func TestTheStoreComesFromTheCaller(t *testing.T) {
	t.Setenv("POSTERN_STORE", "/process/store.db")
	t.Setenv("XDG_STATE_HOME", "/process")
	for _, c := range []struct {
		given, variable string
		privileged      bool
		want            string
	}{
		{want: "/nowhere/alice/.local/state/postern/store.db"},
		{variable: "XDG_STATE_HOME=relative", want: "/nowhere/alice/.local/state/postern/store.db"},
		{variable: "XDG_STATE_HOME=/nowhere/state", want: "/nowhere/state/postern/store.db"},
		{variable: "XDG_STATE_HOME=/nowhere/state", privileged: true, want: "/var/lib/postern/store.db"},
		{variable: "POSTERN_STORE=a.db", want: "/nowhere/work/a.db"},
		{variable: "POSTERN_STORE=a.db", given: "../b.db", want: "/nowhere/b.db"},
	} {
		svc := For(account.Caller{
			Account: account.Account{Home: "/nowhere/alice"}, Dir: "/nowhere/work",
			Environ: []string{c.variable}, Privileged: c.privileged,
		})
		if got := svc.Store(StoreRequest{Path: c.given}).db.Paths()[0]; got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestACallerWhoCannotBeLookedUpGetsNoAccess(t *testing.T) {
	caller := newCaller(t, map[string]string{"p.yaml": "{}"})
	svc := Lazy(func() (account.Caller, error) { return caller, errors.New("no such user") }, nil)
	if _, err := svc.Validate(PolicyRequest{File: "p.yaml"}); err == nil || !strings.Contains(err.Error(), "no such user") {
		t.Errorf("validate: %v", err)
	}
	outcome := svc.Start(t.Context(), Call{Args: []string{"true"}}).Wait()
	if len(outcome.Errors) != 1 || outcome.Errors[0].Message != "no such user" {
		t.Errorf("run: %+v", outcome.Errors)
	}
}

func TestAnswersMarshalAsTheCommandsPrintThem(t *testing.T) {
	svc := For(newCaller(t, map[string]string{"p.yaml": "network: {grants: [a.example]}"}))
	admitted, err := svc.Validate(PolicyRequest{File: "p.yaml"})
	must(t, err)
	answer, err := svc.Explain(ExplainRequest{Destination: "b.example:443", Policy: PolicyRequest{File: "p.yaml"}})
	must(t, err)
	workspace, err := svc.Store(StoreRequest{}).AddWorkspace("acme", WorkspaceChange{Admins: []string{"alice"}})
	must(t, err)
	for want, value := range map[string]any{
		`{"valid":true,"errors":[],"warnings":[]}`:                                               admitted,
		`{"allowed":false,"reason":"not-granted","protocol":"tcp","port":443}`:                   answer,
		`{"name":"acme","admins":["alice"],"ceiling":null,"platformCeiling":null,"liveRuns":[]}`: workspace,
	} {
		got, err := json.Marshal(value)
		if err != nil || string(got) != want {
			t.Errorf("got %s, %v, want %s", got, err, want)
		}
	}
}

func TestARefusalHasTheFileThatItPointsInto(t *testing.T) {
	svc := For(newCaller(t, map[string]string{"bad.yaml": "network: {grant: []}"}))
	_, rulesErr := svc.Rules(PolicyRequest{File: "bad.yaml"})
	_, suggestErr := svc.Suggest(SuggestRequest{Policy: "bad.yaml"})
	_, storeErr := svc.Store(StoreRequest{}).AddWorkspace("acme", WorkspaceChange{Admins: []string{"alice"}, Ceiling: "bad.yaml"})
	for _, err := range []error{rulesErr, suggestErr, storeErr} {
		refusal := refusalIn(t, err)
		if len(refusal.Sources) != 1 || refusal.Sources[0].Name != refusal.Errors[0].File {
			t.Errorf("%+v", refusal)
		}
	}
}

func TestAMistakenRequestIsAUsageError(t *testing.T) {
	svc := For(newCaller(t, nil))
	errorOf := func(_ any, err error) error { return err }
	for n, err := range []error{
		errorOf(svc.Explain(ExplainRequest{Destination: "192.0.2.1", ResolvesTo: "192.0.2.2"})),
		errorOf(svc.Explain(ExplainRequest{Destination: "a.example", Installation: "acme/tool", Policy: PolicyRequest{File: "p"}})),
		errorOf(svc.Import(ImportRequest{Format: "unknown"})),
		errorOf(svc.Update("id", "")),
		errorOf(svc.Store(StoreRequest{}).SetWorkspace("acme", WorkspaceChange{})),
		errorOf(svc.Store(StoreRequest{}).SetInstallation("acme/tool", InstallationChange{})),
	} {
		if _, ok := errors.AsType[UsageError](err); !ok {
			t.Errorf("request %d: %v", n, err)
		}
	}
}

func TestTheActorIsTheCallerUnlessNamed(t *testing.T) {
	svc := For(newCaller(t, nil))
	change := WorkspaceChange{Admins: []string{"alice"}}
	_, err := svc.Store(StoreRequest{}).AddWorkspace("acme", change)
	must(t, err)
	_, err = svc.Store(StoreRequest{}).SetWorkspace("acme", change)
	must(t, err)
	_, err = svc.Store(StoreRequest{Actor: "bob"}).SetWorkspace("acme", change)
	if refusal := refusalIn(t, err); !hasCode(refusal.Errors, code.NotAdmin) {
		t.Errorf("%+v", refusal)
	}
}

func TestAnUnknownRunIsNotFound(t *testing.T) {
	svc := For(newCaller(t, map[string]string{"p.yaml": "{}"}))
	_, inspectErr := svc.Inspect("no-such-run")
	_, stopErr := svc.Stop("no-such-run")
	_, updateErr := svc.Update("no-such-run", "p.yaml")
	for _, err := range []error{inspectErr, stopErr, updateErr} {
		if !hasCode(refusalIn(t, err).Errors, code.NotFound) {
			t.Error(err)
		}
	}
}

func flag(name, value string) []policy.Flag { return []policy.Flag{{Name: name, Value: value}} }
