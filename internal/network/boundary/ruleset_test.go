//go:build integration

package boundary

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/postern/postern/firewall"
	"github.com/postern/postern/internal/sys/descriptor"
	"github.com/postern/postern/netns"
)

const listRuleset = "nft list ruleset"

// apply puts a ruleset in force in a namespace of its own.
func apply(t testing.TB, r *firewall.Ruleset) (*firewall.Firewall, inside) {
	t.Helper()
	pair := must(netns.NewPair())
	var s sockets
	t.Cleanup(func() { s.close(); descriptor.CloseAll(pair.Sandbox, pair.Gateway) })
	check(t, pair.Connect())
	check(t, netns.Do(pair.Gateway, s.openInGateway))
	fw, err := firewall.Apply(s.nftables, r)
	check(t, err)
	return fw, inside{t, pair.Gateway}
}

// sameAsPrinted compares what is in force with what nft makes of the text. The
// kernel lists elements and sets in an order of its own.
func sameAsPrinted(in inside, printed string) {
	in.t.Helper()
	normal := func(listing string) (lines []string) {
		sets, chains, _ := strings.Cut(listing, "chain ")
		for line := range strings.Lines(sets) {
			lines = append(lines, strings.Trim(strings.TrimPrefix(strings.TrimSpace(line), "elements = {"), " ,}"))
		}
		slices.Sort(lines)
		return append(lines, strings.Split(chains, "\n")...)
	}
	loaded := in.run("unshare --net sh -ec 'nft -f /dev/stdin; "+listRuleset+"'", printed)
	if diff := cmp.Diff(normal(loaded), normal(in.run(listRuleset, ""))); diff != "" {
		in.t.Errorf("-printed +applied:\n%s", diff)
	}
}

func notOwn(netip.Addr) bool { return false }

func TestAppliedIsWhatIsPrinted(t *testing.T) {
	const everything = `access: unrestricted, deny: [203.0.113.66, "[2001:db8:3::/48]:25"],
		grants: [a.test, "b.test:70-90", "icmp://b.test",
		"10.1.0.0/16:22", "icmp://10.2.0.0/15", {id: time, host: "fd00::/64", ports: [100-200], protocol: udp}]`
	for name, yaml := range map[string]string{
		"nothing": ``, "names": `grants: [a.test]`, "everything": everything, "many": "grants: [" + manyRanges(2000) + "]",
	} {
		t.Run(name, func(t *testing.T) {
			ruleset := firewall.Compile(network(yaml), must(OwnAddresses()))
			fw, in := apply(t, ruleset)
			sameAsPrinted(in, ruleset.String())
			for _, name := range []string{"a.test", "b.test", "a.test"} {
				check(t, fw.Learn(name, []netip.Addr{netip.MustParseAddr(web4), netip.MustParseAddr(web6)}, notOwn))
			}
			sameAsPrinted(in, must(fw.Inspect()).Ruleset)
			check(t, fw.Update(firewall.Compile(network(`grants: ["b.test:1-9", 203.0.113.0/24]`), nil)))
			sameAsPrinted(in, must(fw.Inspect()).Ruleset)
		})
	}
}

func TestInspectReadsTheKernelsCounters(t *testing.T) {
	b, in := start(t, network(``))
	in.expect(false, "udp", "7", web4, web6)
	check(t, b.Update(network(`grants: [a.test]`)))
	snapshot := must(b.Inspect())
	if want := (firewall.Counter{Name: "denied", Packets: 2, Bytes: 29 + 49}); !slices.Contains(snapshot.Counters, want) {
		t.Errorf("counters %v lack %v", snapshot.Counters, want)
	}
	sameAsPrinted(inside{t, b.spaces.Gateway}, snapshot.Ruleset)
}

func TestFailedUpdateChangesNothing(t *testing.T) {
	b, in := start(t, network(`grants: ["`+web4+`:7"]`))
	gateway := inside{t, b.spaces.Gateway}
	// The new rules need this chain, so the swap fails after the sets were made.
	gateway.run("nft rename chain inet postern replayed renamed", "")
	before := gateway.run(listRuleset, "")
	if err := b.Update(network(`grants: ["` + other4 + `:7"]`)); err == nil {
		t.Fatal("the update succeeded")
	}
	if diff := cmp.Diff(before, gateway.run(listRuleset, "")); diff != "" {
		t.Error(diff)
	}
	in.expect(true, "tcp", "7", web4)
	in.expect(false, "tcp", "7", other4)
}

func TestResolvedElementsAreBounded(t *testing.T) {
	var ports []string
	for port := range 256 {
		ports = append(ports, fmt.Sprint(1000+2*port))
	}
	fw, in := apply(t, firewall.Compile(network(`grants: ["a.test:`+strings.Join(ports, ",")+`"]`), nil))
	var addrs []netip.Addr
	for i := range 256 {
		addrs = append(addrs, netip.AddrFrom4([4]byte{203, 0, 113, byte(i)}))
	}
	check(t, fw.Learn("a.test", addrs, notOwn))
	if err := fw.Learn("a.test", []netip.Addr{netip.MustParseAddr(web6)}, notOwn); err == nil {
		t.Error("added element 65,537")
	}
	// Without its table, any message to the kernel would fail.
	in.run("nft delete table inet postern", "")
	check(t, fw.Learn("a.test", addrs, notOwn))
}

func TestLargestPolicyLoads(t *testing.T) {
	last := fmt.Sprintf(`"[%s]:7"`, web6)
	_, in := start(t, network("grants: ["+manyRanges(16383)+last+"]"))
	in.expect(true, "tcp", "7", web6)
	in.expect(false, "tcp", "7", other6)
}

func BenchmarkApply8000Ranges(b *testing.B) {
	n := network("grants: [" + manyRanges(8000) + "]")
	for b.Loop() {
		apply(b, firewall.Compile(n, nil))
	}
}
