package policy_test

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/postern/postern/internal/authoring/granttest"
	"github.com/postern/postern/policy"
)

// withEachField adds to the full grants those that have one optional field
// alone, which must be enough to rule out the short form.
func withEachField(t *testing.T) []policy.Entry {
	all := granttest.Full(t)
	for field, value := range reflect.ValueOf(all[0]).Fields() {
		one := policy.Entry{Name: all[0].Name, Protocol: all[0].Protocol, Ports: all[0].Ports}
		if field.IsExported() {
			reflect.ValueOf(&one).Elem().FieldByName(field.Name).Set(value)
			all = append(all, one)
		}
	}
	return all
}

func TestEveryFieldIsPrintedAndParsed(t *testing.T) {
	for _, grant := range withEachField(t) {
		granttest.Expect(t, granttest.File(grant).Data, grant)
		granttest.Expect(t, fmt.Appendf(nil, `{"network": {"grants": [%s]}}`, grant.LongJSON()), grant)
		admitted, _ := policy.Admit(policy.Input{Entries: []policy.Entry{grant}})
		whole, _ := admitted.MarshalJSON()
		granttest.Expect(t, whole, grant)
	}
}

func TestEveryFieldCountsInTheDigestAndInACeiling(t *testing.T) {
	for _, grant := range granttest.Full(t) {
		for field, other := range granttest.Changed(grant) {
			if field == "Protocol" {
				other.Binary, other.HTTP, other.Git = "", nil, nil // They are valid only for TCP.
			}
			same, report := policy.Admit(policy.Input{Entries: []policy.Entry{grant}, Ceilings: ceiling(grant)})
			changed, _ := policy.Admit(policy.Input{Entries: []policy.Entry{other}})
			if !report.Valid || !same.Network.Fits(grant) || changed == nil {
				t.Fatalf("%s: the samples are not valid: %+v", field, report)
			}
			if same.Digest() == changed.Digest() {
				t.Errorf("%s is not in the digest", field)
			}
			_, report = policy.Admit(policy.Input{Entries: []policy.Entry{other}, Ceilings: ceiling(grant)})
			if want := field == "ID"; report.Valid != want || same.Network.Fits(other) != want {
				t.Errorf("another %s: admitted is %v, and Fits is %v", field, report.Valid, same.Network.Fits(other))
			}

			// A ceiling joins grants that differ only in their ports, and no others.
			if field != "ID" && field != "Ports" {
				other.ID, other.Ports = "", []policy.PortRange{{From: 9, To: 9}}
				mixed := grant
				mixed.Ports = other.Ports
				_, report = policy.Admit(policy.Input{Entries: []policy.Entry{mixed}, Ceilings: ceiling(grant, other)})
				if report.Valid {
					t.Errorf("a ceiling joined grants that differ in %s", field)
				}
			}
		}
	}
}

func ceiling(grants ...policy.Entry) []policy.Source {
	return []policy.Source{*granttest.File(grants...)}
}
