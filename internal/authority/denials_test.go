package authority

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/internal/authoring/suggest"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

func lookup(host string) runner.Denial {
	return runner.Denial{Host: host, Protocol: "dns", Reason: "not-granted", Count: 1}
}

func dial(host, address string, port int, reason string) runner.Denial {
	return runner.Denial{Host: host, Address: address, Port: port, Protocol: "tcp", Reason: reason, Count: 1}
}

func (f fixture) approve(actor string, d runner.Denial) (Decision, error) {
	decision, _, err := f.Approve(actor, denialOf(id, d).ID, func(base *policy.Network, d runner.Denial) (*policy.Entry, error) {
		return suggest.ForDenial(base, d, nil)
	})
	return decision, err
}

func (f fixture) denial(d runner.Denial) Denial {
	kept := must(f.Denials(id))
	return kept[slices.IndexFunc(kept, func(k Denial) bool { return k.ID == denialOf(id, d).ID })]
}

func TestDenialsAreMergedAndCountedOnce(t *testing.T) {
	f := newFixture(t)
	f.install(eligible, Change{})
	first, second := dial("web.example", "93.184.0.1", 22, "port-not-granted"), dial("web.example", "93.184.0.2", 22, "port-not-granted")
	f.call(first)
	session := must(f.start())
	defer session.Close()
	session.Denied(second)
	session.writeDenials()
	if count := f.denial(first).Count; count != 2 {
		t.Errorf("while it runs: %d", count)
	}
	second.Count = 5
	must(0, session.Record(resultWith(second)))
	if kept := must(f.Denials(id)); len(kept) != 1 || kept[0].Count != 6 || kept[0].Address != second.Address {
		t.Error(kept)
	}
}

func TestAFloodDropsOnlyPendingDenialsAndIsCounted(t *testing.T) {
	f := newFixture(t)
	f.install(eligible, Change{})
	good, bad, old := lookup("a.db.example"), lookup("b.example"), lookup("old.example")
	f.call(good, bad, old)
	must(f.approve(admin, good))
	must(f.Reject(admin, f.denial(bad).ID))
	result := resultWith()
	for n := range mostPending {
		result.Network.Denied = append(result.Network.Denied, lookup(fmt.Sprint("n", n, ".example")))
	}
	result.Network.Omitted = 7
	session := must(f.start())
	defer session.Close()
	must(0, session.Record(result))

	kept, overflow := must(f.Denials(id)), f.denial(runner.Denial{Reason: dropped})
	if len(kept) != mostPending+3 || overflow.Count != 8 || f.denial(good).Status != approved || f.denial(bad).Status != rejected {
		t.Errorf("%d are kept, and %d dropped", len(kept), overflow.Count)
	}
	f.refused(errorOf(f.approve(admin, old)), "NOT_FOUND")
	f.refused(errorOf(f.Reject(admin, overflow.ID)), "INVALID_VALUE")
}

func TestAnApprovalIsAsNarrowAsItsDenial(t *testing.T) {
	program := dial("bound.db.example", "93.184.0.1", 443, "binary-not-granted")
	program.Binary = "/usr/bin/curl"
	request := dial("api.db.example", "93.184.0.1", 443, "request-not-granted")
	request.Method, request.Path = "POST", "/a/*"
	f := newFixture(t)
	f.install(`{name: tool, command: [/bin/true], policy: {network: {grants: [
		{host: bound.db.example, binary: /usr/bin/git}, "GET https://api.db.example/a"]}}}`, Change{})
	for d, want := range map[runner.Denial]string{
		lookup("a.db.example"):                                       "a.db.example [{80 80} {443 443}]  []",
		lookup("_pg._tcp.b.db.example"):                              "b.db.example [{80 80} {443 443}]  []",
		dial("c.db.example", "93.184.0.1", 5432, "port-not-granted"): "c.db.example [{5432 5432}]  []",
		program: "bound.db.example [{443 443}] /usr/bin/curl []",
		request: "api.db.example [{443 443}]  [POST /a/%2A]",
	} {
		f.call(d)
		before := must(f.Installation(id)).Additions
		must(f.approve(admin, d))
		must(f.approve(admin, d))
		after := must(f.Installation(id)).Additions
		e := after[len(after)-1]
		if got := fmt.Sprintf("%s %v %s %v", e.Name, e.Ports, e.Binary, e.HTTP); got != want || len(after) != len(before)+1 {
			t.Errorf("want %s, got %s among %d", want, got, len(after))
		}
	}
}

func TestWhatCannotBeApproved(t *testing.T) {
	f := newFixture(t)
	f.install(eligible, Change{})
	program := func(path string) runner.Denial {
		d := dial("a.db.example", "93.184.0.1", 443, "binary-not-granted")
		d.Binary = path
		return d
	}
	for d, want := range map[runner.Denial]string{
		lookup("outside.example"):                               "OUTSIDE_CEILING",
		dial("", "93.184.0.1", 443, "not-granted"):              "OUTSIDE_CEILING",
		dial("a.db.example", "10.0.0.1", 80, "guarded-address"): "INVALID_VALUE",
		dial("a.db.example", "10.0.0.1", 81, "not-granted"):     "INVALID_VALUE",
		dial("a.db.example", "93.184.0.1", 80, "deny-rule"):     "INVALID_VALUE",
		lookup("bad.example"):                                   "INVALID_VALUE",
		lookup("*.db.example"):                                  "INVALID_VALUE",
		lookup("a.db.example,b.db.example"):                     "INVALID_VALUE",
		lookup("a.db.example:22"):                               "INVALID_VALUE",
		lookup("a\x1b[2J.db.example"):                           "INVALID_VALUE",
		lookup("a\x00.db.example"):                              "INVALID_VALUE",
		lookup("b\xff.db.example"):                              "INVALID_VALUE",
		program("/usr/bin/*"):                                   "INVALID_VALUE",
		program("/tmp/\xff"):                                    "INVALID_VALUE",
	} {
		t.Logf("%#v", d)
		f.call(d)
		f.refused(errorOf(f.approve(admin, d)), want)
		if status := f.denial(d).Status; status != pending {
			t.Error(status)
		}
	}
	if added := must(f.Installation(id)).Additions; len(added) > 0 {
		t.Error(added)
	}
}

func TestApprovalWithoutACeilingSaysToSetOne(t *testing.T) {
	f := fixture{t, emptyStore(t), t.TempDir()}
	must(f.AddWorkspace("root", "acme", []string{admin}, nil, nil))
	f.install(eligible, Change{})
	denials := []runner.Denial{lookup("a.db.example"), dial("b.db.example", "93.184.0.1", 443, "not-granted")}
	f.call(denials...)
	for _, d := range denials {
		_, err := f.approve(admin, d)
		if f.refused(err, "OUTSIDE_CEILING"); !strings.Contains(fmt.Sprint(err), "acme has no ceiling") {
			t.Error(err)
		}
	}
	_, _, err := f.SetWorkspace(admin, "acme", nil, source(ceiling), nil)
	must(0, err)
	must(f.approve(admin, denials[0]))
}

func TestOnlyItsAdminOrTheOperatorDecides(t *testing.T) {
	f := newFixture(t)
	f.install(eligible, Change{})
	d := lookup("a.db.example")
	f.call(d)
	f.refused(errorOf(f.approve("other-admin", d)), "NOT_ADMIN")
	f.refused(errorOf(f.Reject("other-admin", f.denial(d).ID)), "NOT_ADMIN")
	must(f.AsOperator().Reject("root", f.denial(d).ID))
	f.call(d)
	if got := f.denial(d); got.Status != rejected || got.Count != 2 {
		t.Error(got)
	}
	must(f.approve(admin, d))
	f.refused(errorOf(f.Reject(admin, f.denial(d).ID)), "CONFLICT")
	var got []string
	for _, e := range all(f.Audit("acme", Window{}))[2:] {
		got = append(got, e.Action+" "+e.Outcome)
	}
	want := []string{"denial.approve refused", "denial.reject refused", "denial.reject applied", "denial.approve applied", "denial.reject refused"}
	if !slices.Equal(got, want) {
		t.Error(got)
	}
}

func TestOnlyALaterCallReopensAnApproval(t *testing.T) {
	f := newFixture(t)
	f.install(eligible, Change{})
	d := lookup("a.db.example")
	f.call(d)
	earlier := must(f.start())
	defer earlier.Close()
	must(f.approve(admin, d))
	must(0, earlier.Record(resultWith(d)))
	if status := f.denial(d).Status; status != approved {
		t.Error("after a call that started before the approval:", status)
	}
	must(0, f.set(Change{Additions: source("network: {grants: []}")}))
	f.call(d)
	if status := f.denial(d).Status; status != pending {
		t.Error("after the grant was removed:", status)
	}
}
