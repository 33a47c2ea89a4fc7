package harness

import (
	"fmt"
	"strings"
	"sync"

	"github.com/postern/postern/integration/internal/lab"
)

// The addresses whose packets Silence drops.
const (
	Silent4 = "203.0.113.77"
	Silent6 = "2001:db8:2::77"
)

// Silence makes the internet drop all packets to Silent4 and Silent6 during this test.
func (h *Host) Silence() { h.DropInInternet("ip daddr "+Silent4, "ip6 daddr "+Silent6) }

// DropInInternet drops the packets that match, in nft's syntax, until the test ends or restore is called.
func (h *Host) DropInInternet(matches ...string) (restore func()) {
	h.Helper()
	root := &Host{T: h.T}
	nft := func(script string) { root.Exec("ip", "netns", "exec", lab.Internet, "nft", script).Exits(0) }
	rules := strings.Join(matches, " drop; ") + " drop;"
	nft("table inet silence { chain arriving { type filter hook prerouting priority raw; " + rules + " }; }")
	restore = sync.OnceFunc(func() { nft("delete table inet silence") })
	h.Cleanup(restore)
	return restore
}

// Replace changes one of the lab's own files in /etc for this test.
func (h *Host) Replace(path, text string) {
	h.Helper()
	old := h.Read(path)
	h.Cleanup(func() { h.Write(path, old) })
	h.Write(path, text)
}

// SearchIn gives the host the lab's name server and these further lines.
func (h *Host) SearchIn(lines string) {
	h.Replace("/etc/resolv.conf", "nameserver "+lab.Resolver+"\n"+lines+"\n")
}

// OnlyFor returns flags that grant the lab's sites to one program.
func (h *Host) OnlyFor(binary string) string {
	return "--read . --policy " + h.Write("binary.yaml", fmt.Sprintf(
		"network: {grants: [{host: web.example, binary: %[1]q}, {host: v6.example, binary: %[1]q}, "+
			"{host: git.example, binary: %[1]q}]}", binary))
}
