package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestDecideAgreesWithTheModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := admit(t, Input{File: drawFile(t)}).Network
		eachRequest(t, drawOwn(t), func(r Request, s sample) {
			model := modelConnection
			if r.Protocol == DNS {
				model = modelLookup
			}
			got := n.Decide(r)
			if want := model(n, r, s); got.Reason != want || got.Allowed != (want == "") {
				t.Fatalf("%+v: got %+v, want %q", r, got, want)
			}
			if r.Protocol != DNS {
				checkPreference(t, n, r, s, got)
			}
		})
	})
}

// checkPreference checks that the owner and the name count only when they must.
func checkPreference(t *rapid.T, n *Network, r Request, s sample, got Verdict) {
	r.Runs = nil
	if modelConnection(n, r, s) != "" {
		return
	}
	r.Runs = func(string) bool { t.Fatalf("%+v: asked for the owner without need", r); return false }
	n.Decide(r)
	r.Name, r.Runs = "", nil
	if needsName := modelConnection(n, r, s) != ""; got.ByName != needsName {
		t.Fatalf("%+v: ByName is %v", r, got.ByName)
	}
}

func TestCeilingsOnlyNarrow(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		source := drawFile(t)
		ceiling, n := admit(t, Input{File: source}).Network, drawFitting(t, source)
		eachRequest(t, drawOwn(t), func(r Request, _ sample) {
			if got, bound := n.Decide(r), ceiling.Decide(r); got.Allowed && !bound.Allowed {
				t.Fatalf("%+v: %s allows it, but the ceiling says %s", r, got.Entry, bound.Reason)
			}
		})
	})
}

func TestAPolicyFitsItselfUnchanged(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		source := drawFile(t)
		free, bound := admit(t, Input{File: source}), admit(t, Input{File: source, Ceilings: []Source{*source}})
		if free.Digest() != bound.Digest() {
			t.Fatalf("%s became %s", marshal(t, free), marshal(t, bound))
		}
		eachRequest(t, drawOwn(t), func(r Request, _ sample) {
			if got, want := bound.Network.Decide(r), free.Network.Decide(r); got != want {
				t.Fatalf("%+v: got %+v, want %+v", r, got, want)
			}
		})
	})
}

func inSpans(spans []Span, r Request) bool {
	addr := r.Addr.Unmap()
	return slices.ContainsFunc(spans, func(s Span) bool {
		return s.Protocol == r.Protocol && s.Ports.From <= r.Port && r.Port <= s.Ports.To && !addr.Less(s.First) && !s.Last.Less(addr)
	})
}

func checkDisjoint(t *rapid.T, spans []Span) {
	for i, a := range spans {
		if a.Last.Less(a.First) || a.First.Is4() != a.Last.Is4() || a.Ports.From > a.Ports.To || len(a.Entries) == 0 {
			t.Fatalf("malformed span %v", a)
		}
		for _, b := range spans[:i] {
			if a.Protocol == b.Protocol && a.Ports.From <= b.Ports.To && b.Ports.From <= a.Ports.To &&
				!a.Last.Less(b.First) && !b.Last.Less(a.First) {
				t.Fatalf("%v overlaps %v", a, b)
			}
		}
	}
}

func TestSpansAgreeWithDecide(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		source, own := drawFile(t), drawOwn(t)
		n := admit(t, Input{File: source}).Network
		if rapid.Bool().Draw(t, "under a ceiling") {
			n = drawFitting(t, source)
		}
		denied, granted := n.Spans(own)
		guarded := Guarded(own)
		for _, spans := range [][]Span{denied, granted, guarded} {
			checkDisjoint(t, spans)
		}
		eachRequest(t, own, func(r Request, s sample) {
			isGuarded := inSpans(guarded, Request{Addr: r.Addr})
			if isGuarded != (s.class != public) {
				t.Fatalf("%s: guarded is %v", r.Addr, isGuarded)
			}
			resolved := n.Learn(r.Name, r.Addr, r.Own)
			checkDisjoint(t, resolved)
			if r.Protocol == DNS || s.class == loopback {
				if inSpans(granted, r) || inSpans(resolved, r) {
					t.Fatalf("%+v is open", r)
				}
				return
			}
			r.Runs = func(string) bool { return true }
			named := n.Decide(r)
			r.Name = ""
			bare := n.Decide(r)
			open := inSpans(granted, r) || n.unrestricted && !isGuarded && (r.Protocol == ICMP || r.Port != 0 && r.Port != dnsPort)
			isDenied := inSpans(denied, r)
			if localNAT64().Contains(r.Addr) && !open {
				isDenied = bare.Reason == DenyRule // What no grant opens needs no element.
			}
			if isDenied != (bare.Reason == DenyRule) || bare.Allowed != (open && !isDenied) {
				t.Fatalf("%+v: %+v, but denied is %v and open is %v", r, bare, isDenied, open)
			}
			if isResolved := inSpans(resolved, r); isResolved && !named.Allowed || named.ByName && !isResolved {
				t.Fatalf("%+v: %+v, but resolved is %v", r, named, isResolved)
			}
		})
	})
}

func BenchmarkNetwork(b *testing.B) {
	for name, entry := range map[string]func(i int) string{
		"apart":    func(i int) string { return fmt.Sprintf("11.%d.%d.0/25", i/256, i%256) },
		"one host": func(i int) string { return fmt.Sprintf("11.0.0.0/8:%d", 65535-2*i) },
		"overlapping": func(i int) string {
			p := netip.PrefixFrom(netip.AddrFrom4([4]byte{11, byte(i / 256), byte(i), 0}), 8+i%24)
			return fmt.Sprintf("%s:%d-%d", p.Masked(), 1+i*7%60000, 4+i*7%60000)
		},
	} {
		var in Input
		for i := range maxEntries {
			in.Flags = append(in.Flags, Flag{"allow", entry(i)})
		}
		n, r := admit(b, in).Network, request("tcp a.test 11.1.1.1 443")
		for step, run := range map[string]func(){
			"Admit": func() { Admit(in) }, "Spans": func() { n.Spans(nil) }, "Decide": func() { n.Decide(r) },
		} {
			b.Run(step+"/"+name, func(b *testing.B) {
				for b.Loop() {
					run()
				}
			})
		}
	}
}
