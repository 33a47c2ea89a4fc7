package importer

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// numbered lists format for each number from 1 to n.
func numbered(n int, format string) string {
	var items []string
	for i := range n {
		items = append(items, strings.ReplaceAll(format, "#", fmt.Sprint(i+1)))
	}
	return strings.Join(items, ", ")
}

func TestListsThatMultiplyAreRefusedAtALimit(t *testing.T) {
	entry := func(endpoints, binaries string) string {
		return "network_policies: {p: {endpoints: [" + endpoints + "], binaries: [" + binaries + "]}}"
	}
	for _, c := range []struct{ format, source, limit string }{
		{"srt", "filesystem: {allowWrite: [" + numbered(mostPaths, "/srv/#") + "], denyRead: [/x]}", "paths"},
		{"e2b", "network: {denyOut: ['::/0'], allowOut: [" + numbered(999, "'2001:db8:#::1'") + "]}", "deny entries"},
		{"openshell", entry(numbered(200, "{host: h#.test, port: 1}"), numbered(200, "/bin/#")), "grants"},
		{"openshell", entry(numbered(200, "{host: a.test, port: 1}"), "/"+strings.Repeat("x", 100_000)), "bytes of entries"},
		{"openshell", entry("{port: 1, allowed_ips: ["+numbered(999, "'2001:db8::#'")+"], "+numbered(999, "x#: 1")+"}",
			"/x"), "bytes of entries"},
		{"openshell", entry(numbered(4100, "{host: h#.test, port: 1, enforcement: enforce, access: read-only}"),
			"/x"), "pairs"},
		{"openshell", "network_policies: {" + strings.Repeat("p", longestName+1) + ": {}}", "name"},
	} {
		e := translate(c.format, c.source, Options{}).Errors
		if len(e) != 1 || e[0].Code != "TOO_LARGE" || !strings.Contains(e[0].Message, c.limit) {
			t.Errorf("%.60s: want one error about %s, got %.300s", c.source, c.limit, fmt.Sprint(e))
		}
	}
}

func TestWithoutLeavesExactlyTheRest(t *testing.T) {
	ranges := rapid.Custom(func(t *rapid.T) netip.Prefix {
		addr := netip.AddrFrom4([4]byte{192, 0, 2, rapid.Byte().Draw(t, "address")})
		return netip.PrefixFrom(addr, rapid.IntRange(24, 32).Draw(t, "bits")).Masked()
	})
	rapid.Check(t, func(t *rapid.T) {
		whole, holes := ranges.Draw(t, "whole"), rapid.SliceOf(ranges).Draw(t, "holes")
		var rest []netip.Prefix
		without(whole, outermost(holes), func(p netip.Prefix) bool { rest = append(rest, p); return true })
		for i := range 256 {
			has := func(p netip.Prefix) bool { return p.Contains(netip.AddrFrom4([4]byte{192, 0, 2, byte(i)})) }
			if slices.ContainsFunc(rest, has) != (has(whole) && !slices.ContainsFunc(holes, has)) {
				t.Fatalf("%v is wrong about 192.0.2.%d", rest, i)
			}
		}
	})
}
