//go:build integration

package integration

import (
	"fmt"
	"strings"
	"sync"

	"github.com/postern/postern/integration/internal/lab"
)

// The addresses that silence makes deaf.
const (
	silent4 = "203.0.113.77"
	silent6 = "2001:db8:2::77"
)

// silence makes the internet drop all packets to silent4 and silent6 during this test.
func (h *host) silence() { h.dropInInternet("ip daddr "+silent4, "ip6 daddr "+silent6) }

// dropInInternet drops the packets that match, in nft's syntax, until the test ends or restore is called.
func (h *host) dropInInternet(matches ...string) (restore func()) {
	h.Helper()
	root := &host{T: h.T}
	nft := func(script string) { root.exec("ip", "netns", "exec", lab.Internet, "nft", script).exits(0) }
	rules := strings.Join(matches, " drop; ") + " drop;"
	nft("table inet silence { chain arriving { type filter hook prerouting priority raw; " + rules + " }; }")
	restore = sync.OnceFunc(func() { nft("delete table inet silence") })
	h.Cleanup(restore)
	return restore
}

// replace changes one of the lab's own files in /etc for this test.
func (h *host) replace(path, text string) {
	h.Helper()
	old := h.read(path)
	h.Cleanup(func() { h.write(path, old) })
	h.write(path, text)
}

// searchIn gives the host the lab's name server and these further lines.
func (h *host) searchIn(lines string) {
	h.replace("/etc/resolv.conf", "nameserver "+lab.Resolver+"\n"+lines+"\n")
}

// onlyFor returns flags that grant the lab's sites to one program.
func (h *host) onlyFor(binary string) string {
	return "--read . --policy " + h.write("binary.yaml", fmt.Sprintf(
		"network: {grants: [{host: web.example, binary: %[1]q}, {host: v6.example, binary: %[1]q}, {host: git.example, binary: %[1]q}]}", binary))
}
