package importer

import (
	"encoding/json"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

func some(random *rand.Rand, words string) []string {
	return slices.DeleteFunc(strings.Fields(words), func(string) bool { return random.IntN(4) > 0 })
}

// matches is the obvious reading of a list in which *.d has any depth.
func matches(list []string, r policy.Request) bool {
	return slices.ContainsFunc(list, func(entry string) bool {
		if p, err := netip.ParsePrefix(entry); err == nil {
			return p.Contains(r.Addr)
		}
		host, port, _ := strings.Cut(entry, ":")
		suffix, wild := strings.CutPrefix(host, "*")
		return (port == "" || port == strconv.Itoa(int(r.Port))) && (host == r.Name || wild && strings.HasSuffix(r.Name, suffix))
	})
}

// neverWidens compares random sources, each given with its model, to their translations.
func neverWidens(t *testing.T, format string, generate func(*rand.Rand) (any, func(policy.Request) bool)) {
	random := rand.New(rand.NewPCG(1, 2))
	allowed := 0
	for range 300 {
		settings, model := generate(random)
		source, err := json.Marshal(settings)
		if err != nil {
			t.Fatal(err)
		}
		network := admitted(t, translate(format, string(source), Options{})).Network
		for _, name := range []string{"", "a.test", "x.a.test", "y.x.a.test", "b.test"} {
			for _, addr := range []string{"192.0.2.1", "192.0.2.77", "192.0.2.200", "198.51.100.1", "10.0.0.1", "2001:db8::1"} {
				for _, port := range []uint16{22, 443} {
					for _, protocol := range []policy.Protocol{policy.TCP, policy.UDP} {
						r := policy.Request{Name: name, Addr: netip.MustParseAddr(addr), Protocol: protocol, Port: port}
						if !network.Decide(r).Allowed {
							continue
						}
						allowed++
						if !model(r) {
							t.Fatalf("%s does not allow %+v", source, r)
						}
					}
				}
			}
		}
	}
	if allowed < 1000 {
		t.Errorf("only %d requests were allowed, which proves little", allowed)
	}
}

func TestE2BNeverWidens(t *testing.T) {
	const ranges = "0.0.0.0/0 192.0.2.0/24 192.0.2.0/25 192.0.2.77/32 10.0.0.0/8 2001:db8::/32"
	neverWidens(t, "e2b", func(random *rand.Rand) (any, func(policy.Request) bool) {
		addresses, names := some(random, ranges), some(random, "a.test *.a.test *.test b.test")
		deny, internet := some(random, ranges), random.IntN(3) > 0
		network := map[string]any{"allowOut": slices.Concat(addresses, names), "denyOut": deny}
		return map[string]any{"allow_internet_access": internet, "network": network}, func(r policy.Request) bool {
			if r.Addr.IsPrivate() {
				return false
			}
			return matches(addresses, r) || r.Protocol == policy.TCP && r.Port == 443 && matches(names, r) ||
				internet && !slices.Contains(deny, "0.0.0.0/0") && !matches(deny, r)
		}
	})
}

func TestSRTNeverWidens(t *testing.T) {
	const hosts = "a.test a.test:443 *.a.test *.a.test:22 x.a.test *.x.a.test *.test b.test:22 * *:22"
	neverWidens(t, "srt", func(random *rand.Rand) (any, func(policy.Request) bool) {
		allow, deny, ranges := some(random, hosts), some(random, hosts), some(random, "192.0.2.0/25 10.0.0.0/8 2001:db8::/32")
		network := map[string]any{"allowedDomains": allow, "deniedDomains": deny, "deniedResolvedAddresses": ranges}
		return map[string]any{"network": network}, func(r policy.Request) bool {
			return r.Protocol == policy.TCP && matches(allow, r) && !matches(deny, r) && !matches(ranges, r)
		}
	})
}
