//go:build integration

package network

import (
	"slices"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

// firstAddresses prints the address that a client would try first, for each name.
const firstAddresses = `print(*(socket.getaddrinfo(name, 7)[0][4][0] for name in sys.argv[1:]))`

func TestAddressFamiliesAreInTheHostsOrder(t *testing.T) {
	const (
		private6    = "fd00:77::5"
		ipv4        = "ip address add 198.51.100.2/24 dev wire; ip route add default dev wire\n"
		global      = "ip address add 2001:db8:1::2/64 dev wire nodad\n"
		uniqueLocal = "ip address add fd00:77::2/64 dev wire nodad\n"
		routed      = "ip -6 route add default dev wire\n"
	)
	for name, c := range map[string]struct{ network, want string }{
		"both":                   {ipv4 + global + routed, lab.Web6 + " " + lab.Web4},
		"IPv4 only":              {ipv4, lab.Web4 + " " + lab.Web4},
		"IPv6 only":              {global + routed, lab.Web6 + " " + private6},
		"IPv6 only, behind NAT":  {uniqueLocal + routed, lab.Web6 + " " + private6},
		"both, IPv6 behind NAT":  {ipv4 + uniqueLocal + routed, lab.Web4 + " " + private6},
		"both, IPv6 not routed":  {ipv4 + global, lab.Web4 + " " + lab.Web4},
		"both, and unique local": {ipv4 + global + uniqueLocal + routed, lab.Web6 + " " + private6},
	} {
		t.Run(name, func(t *testing.T) {
			h := harness.New(t)
			h.Replace("/etc/hosts", lab.Web4+" public.example inner.example\n"+lab.Web6+" public.example\n"+private6+" inner.example\n")
			// The host is a namespace of its own, whose link leads nowhere.
			host := []string{"unshare", "--net", "sh", "-ec", `ip link add wire type veth peer name end
				for link in lo wire end; do ip link set $link up; done
				` + c.network + `exec "$@"`, "sh"}
			client := harness.PythonArgv(firstAddresses, "public.example", "inner.example")
			h.Exec(slices.Concat(host, client)...).Prints(c.want)
			h.Exec(slices.Concat(host, harness.RunArgv("-a public.example -a inner.example", client))...).Prints(c.want)
		})
	}
}

func TestEveryCallerPrefersIPv6WhereTheHostDoes(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		h.Python("-a dual.example:7", `print(socket.create_connection(("dual.example", 7)).getpeername()[0])`).Prints(lab.Web6)
	})
}
