package authority

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/postern/postern/internal/authoring/granttest"
	"github.com/postern/postern/policy"
)

func TestEveryFieldOfAGrantIsStored(t *testing.T) {
	f, grants := newFixture(t), granttest.Full(t)
	f.install("name: tool\ncommand: [/bin/true]", Change{Additions: granttest.File(grants...)})
	granttest.Expect(t, must(must(f.Installation(id)).Policy.MarshalJSON()), grants...)
}

func TestAdditionsKeepTheirJSON(t *testing.T) {
	f := newFixture(t)
	f.install(eligible, Change{Additions: source(
		"network: {grants: [a.db.example, {id: i, host: 'icmp://a.db.example'}, {host: '[2001:db8::1]:*', binary: /x}]}")})
	const want = `[{"host":"a.db.example","protocol":"tcp","ports":[{"from":80,"to":80},{"from":443,"to":443}]},` +
		`{"id":"i","host":"a.db.example","protocol":"icmp"},` +
		`{"host":"2001:db8::1","protocol":"tcp","ports":[{"from":1,"to":65535}],"binary":"/x"}]`
	if got := string(must(json.Marshal(must(f.Installation(id)).Additions))); got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
	if got := string(must(json.Marshal(Additions(nil)))); got != "[]" {
		t.Errorf("no additions are %s", got)
	}
}

// The rows have no column for the fact that an entry denies.
func TestAnEntryThatTheRowsCannotHoldIsRefused(t *testing.T) {
	f := newFixture(t)
	f.install(eligible, Change{})
	save := func(text string, deny bool) error {
		e, _, err := policy.ParseEntry(text, deny)
		must(0, err)
		return f.transact(context.Background(), writing, func(t tx) error { return t.saveAdditions(id, Additions{e}) })
	}
	must(0, save("a.db.example:22", false))
	f.refused(save("a.db.example:22", true), "INVALID_VALUE /network/grants/0")
	if got := must(f.Installation(id)).Additions; len(got) != 1 {
		t.Errorf("after the refusal, the additions are %v", got)
	}
}

func TestAnAdditionOfAdjacentLocalhostPortsStaysValid(t *testing.T) {
	f := newFixture(t)
	file := source("network: {grants: ['localhost:5432,5433']}")
	if _, _, err := f.SetWorkspace(admin, "acme", nil, file, nil); err != nil {
		t.Fatal(err)
	}
	if v := f.install(eligible, Change{Additions: file}); v.Policy == nil {
		t.Errorf("once saved, it is refused: %+v", v.Errors)
	}
}
