package authority

import (
	"slices"
	"testing"
	"time"

	"github.com/postern/postern/policy"
)

func (f fixture) setPlatformCeiling(workspace, text string) {
	_, _, err := f.AsOperator().SetWorkspace("root", workspace, nil, nil, source(text))
	must(0, err)
}

func (f fixture) hasAdditions(want ...string) {
	f.Helper()
	var got []string
	for _, grant := range must(f.Installation(id)).Additions.normalised() {
		got = append(got, grant.String())
	}
	if !slices.Equal(got, want) {
		f.Errorf("want the additions %q, got %q", want, got)
	}
}

func TestOnlyTheOperatorBoundsAndTakesAway(t *testing.T) {
	f := newFixture(t)
	ref := f.install(eligible, Change{}).Ref
	_, _, setErr := f.SetWorkspace(admin, "acme", nil, nil, source(""))
	_, _, revokeErr := f.RevokePackage(admin, ref)
	for _, err := range []error{
		setErr, revokeErr, errorOf(f.AddWorkspace(admin, "new", []string{admin}, nil, source(""))), errorOf(f.RemoveWorkspace(admin, "other")),
	} {
		f.refused(err, "NOT_OPERATOR")
	}
	_, _, err := f.AsOperator().SetWorkspace("root", "acme", []string{"successor"}, nil, nil)
	f.refused(err)
	f.refused(f.set(Change{Add: []string{"a.db.example"}}), "NOT_ADMIN")
	_, _, err = f.AsOperator().Set(id, Change{Actor: "root", Add: []string{"a.db.example"}})
	f.refused(err)
	_, _, err = f.AsOperator().Set(id, Change{Actor: "root", Add: []string{"else.example"}})
	f.refused(err, "OUTSIDE_CEILING /network/grants/1")
}

func TestAnAdditionMustFitBothCeilings(t *testing.T) {
	f := newFixture(t)
	ref := f.install(eligible, Change{}).Ref
	f.setPlatformCeiling("acme", "network: {grants: [a.db.example, else.example], deny: [web.example]}")
	f.refused(f.set(Change{Add: []string{"b.db.example"}}), "OUTSIDE_CEILING /network/grants/0")
	f.refused(f.set(Change{Add: []string{"else.example"}}), "OUTSIDE_CEILING /network/grants/0")
	f.refused(f.set(Change{NetworkAccess: Unrestricted}), "OUTSIDE_CEILING /networkAccess")
	f.refused(f.set(Change{Add: []string{"a.db.example"}}))
	if p := must(f.Installation(id)).Policy; !allows(p, "a.db.example", "203.0.113.1") || allows(p, "web.example", "203.0.113.1") {
		t.Error("want the addition, and the platform's deny entry")
	}

	// Without a ceiling of its own, a workspace has all of the platform's. An empty one allows nothing.
	must(f.Install(ref, "other", "", Change{Actor: "other-admin"}))
	add := func() error {
		_, _, err := f.Set("other/tool", Change{Actor: "other-admin", Add: []string{"else.example"}})
		return err
	}
	f.setPlatformCeiling("other", "")
	f.refused(add(), "OUTSIDE_CEILING /network/grants/0")
	f.setPlatformCeiling("other", "network: {grants: [else.example]}")
	f.refused(add())
}

func TestACustomToolMustFitThePlatformsCeiling(t *testing.T) {
	f := newFixture(t)
	custom := must(f.register(eligible, false)).Ref
	for text, want := range map[string][]string{
		"network: {grants: [else.example]}":      {"OUTSIDE_CEILING /ref"},
		"network: {grants: ['web.example:443']}": {"OUTSIDE_CEILING /ref"},
		"network: {grants: [web.example]}":       nil,
		"network: {access: unrestricted}":        nil,
	} {
		f.setPlatformCeiling("acme", text)
		f.refused(errorOf(f.Install(custom, "acme", "", Change{Actor: admin, DryRun: true})), want...)
	}
	f.setPlatformCeiling("acme", "")
	f.install(eligible, Change{})
	must(f.start()).Close()
	_, _, err := f.AsOperator().RevokePackage("root", custom)
	f.refused(err)
	f.refused(errorOf(f.start()), "OUTSIDE_CEILING /ref")
}

func TestAdditionsAreEditedOneAtATime(t *testing.T) {
	f := newFixture(t)
	f.install(eligible, Change{})
	must(0, f.set(Change{Additions: source("network: {grants: [{id: db, host: a.db.example, ports: [5432], binary: /bin/psql}]}")}))
	must(0, f.set(Change{Add: []string{"B.db.example.", "b.db.example:443,80", "[2001:db8::1]:22", "GET https://c.db.example/x"}}))
	must(0, f.set(Change{Remove: []string{"db"}}))
	f.hasAdditions("b.db.example", "[2001:db8::1]:22", "GET https://c.db.example/x")

	for _, absent := range []string{"web.example", "b.db.example:443", "c.db.example:443", "POST https://c.db.example/x"} {
		f.refused(f.set(Change{Remove: []string{"b.db.example", absent}}), "NOT_FOUND")
	}
	f.refused(f.set(Change{Add: []string{"a.db.example:0"}}), "INVALID_VALUE")
	must(0, f.set(Change{Remove: []string{"GET https://c.db.example/x"}}))

	// Neither fits any longer, and each can still be removed.
	f.setPlatformCeiling("acme", "")
	f.refused(f.set(Change{Remove: []string{"[2001:DB8:0::1]:22"}}))
	f.hasAdditions("b.db.example")
	f.refused(f.set(Change{Remove: []string{"b.db.example"}, Add: []string{"d.db.example"}}), "OUTSIDE_CEILING /network/grants/0")
	f.refused(f.set(Change{Remove: []string{"b.db.example"}}))
	must(f.start()).Close()
}

func TestAChangeKeepsAnInstallationDisabled(t *testing.T) {
	f := newFixture(t)
	f.install(eligible, Change{})
	_, _, err := f.SetDisabled(admin, id, true)
	f.refused(err)
	f.refused(f.set(Change{Add: []string{"a.db.example"}}))
	must(f.Upgrade(id, must(f.register(eligible+"# 2", true)).Ref, Change{Actor: admin}))
	f.refused(errorOf(f.start()), "DISABLED")
	_, _, err = f.SetDisabled(admin, id, false)
	f.refused(err)
	must(f.start()).Close()
}

func TestStateIsNotClearedUnderALiveCall(t *testing.T) {
	f := newFixture(t)
	f.install(eligible+"state: {path: /state/s}", Change{})
	session := must(f.start())
	f.refused(f.set(Change{ClearState: true}), "FROZEN")
	must(0, session.SaveState([]byte("cookie")))
	session.Close()
	f.refused(f.set(Change{ClearState: true}))
	session = must(f.start())
	defer session.Close()
	if session.StateData != nil {
		t.Errorf("the state is %q", session.StateData)
	}
}

func TestAWorkspaceIsRemovedOnlyWhenEmptyAndLeavesNothing(t *testing.T) {
	f := newFixture(t)
	f.install(eligible, Change{})
	f.setPlatformCeiling("acme", "")
	f.refused(errorOf(f.AsOperator().RemoveWorkspace("root", "acme")), "IN_USE")
	must(f.Remove(id, Change{Actor: admin}))
	must(f.AsOperator().RemoveWorkspace("root", "acme"))
	f.refused(errorOf(f.AsOperator().RemoveWorkspace("root", "acme")), "NOT_FOUND")
	must(f.AddWorkspace("root", "acme", []string{"newcomer"}, nil, nil))
	if w := must(f.Workspaces())[0]; !slices.Equal(w.Admins, []string{"newcomer"}) || w.Ceiling != nil || w.PlatformCeiling != nil {
		t.Errorf("the new workspace is %+v", w)
	}
}

func TestAnExpiredAgentRunFreezesNothing(t *testing.T) {
	f := newFixture(t)
	f.install(eligible, Change{})
	must(f.StartAgentRun("controller", "long", []string{id}, time.Hour))
	f.refused(errorOf(f.Remove(id, Change{Actor: admin})), "FROZEN")
	must(f.EndAgentRun("controller", "long"))
	for range 2 { // its name is free again
		must(f.StartAgentRun("controller", "short", []string{id}, time.Millisecond))
		time.Sleep(5 * time.Millisecond)
	}
	if open := must(f.AgentRuns()); len(open) != 0 {
		t.Error(open)
	}
	f.refused(errorOf(f.Start(f.Context(), Request{Installation: id, Run: "r", AgentRun: "short"})), "NOT_FOUND")
	f.refused(errorOf(f.Remove(id, Change{Actor: admin})))
}

func TestACallsCeilingBindsThePackageToo(t *testing.T) {
	f := newFixture(t)
	f.install(eligible, Change{})
	under := func(ceiling string) error {
		return errorOf(f.CallPolicy(id, Narrowing{Ceilings: []policy.Source{*source(ceiling)}}))
	}
	f.refused(under("network: {grants: [web.example]}"))
	f.refused(under("network: {grants: [else.example]}"), "OUTSIDE_CEILING")
	must(0, f.set(Change{NetworkAccess: Unrestricted}))
	f.refused(under("network: {grants: [web.example]}"), "OUTSIDE_CEILING")
	f.refused(under("network: {access: unrestricted}"))
}

func TestAnAdminCannotUndoTheOperatorsDisabling(t *testing.T) {
	f := newFixture(t)
	f.install(eligible, Change{})
	set := func(s *Store, disabled bool) error { _, _, err := s.SetDisabled(admin, id, disabled); return err }
	// The admin's own disabling, before or after the operator's, makes no difference.
	for _, s := range []*Store{f.Store, f.AsOperator(), f.Store} {
		f.refused(set(s, true))
	}
	f.refused(set(f.Store, false), "NOT_OPERATOR")
	f.refused(errorOf(f.Remove(id, Change{Actor: admin})), "NOT_OPERATOR")
	f.refused(errorOf(f.start()), "DISABLED")

	f.refused(set(f.AsOperator(), false))
	f.refused(set(f.Store, true))
	f.refused(set(f.Store, false))

	f.refused(set(f.AsOperator(), true))
	must(f.AsOperator().Remove(id, Change{}))
	f.install(eligible, Change{})
	f.refused(set(f.Store, true))
	f.refused(set(f.Store, false))
}

func TestOnlyTheOperatorRestoresARevokedReview(t *testing.T) {
	f := newFixture(t)
	ref := must(f.register(eligible, true)).Ref
	operator := fixture{t, f.AsOperator(), f.dir}
	_, _, err := operator.RevokePackage("root", ref)
	f.refused(err)
	f.refused(errorOf(f.register(eligible, true)), "NOT_OPERATOR")
	must(operator.RemovePackage("root", ref))
	f.refused(errorOf(f.register(eligible, true)), "NOT_OPERATOR")
	if must(f.register(eligible, false)).Reviewed {
		t.Error("the review is back")
	}
	if !must(operator.register(eligible, true)).Reviewed {
		t.Error("the operator could not restore the review")
	}
	f.refused(errorOf(f.register(eligible, true)))
}
