//go:build integration

package boundary

import "testing"

// The kernel adds its local routes late, at a time that a test cannot choose.
// Removing them gives the state in which a command starts on a busy host.
func TestIPv6WorksBeforeTheKernelAddsItsLocalRoutes(t *testing.T) {
	const remove = `
for address in $(ip -6 -o address show scope global | awk '{ sub("/.*", "", $4); print $4 }'); do
	until ip -6 route show table local proto kernel | grep -q "local $address "; do sleep 0.01; done
	ip -6 route delete local $address table local proto kernel
done`
	b, in := start(t, network(`grants: ["[`+web6+`]:7"]`))
	in.run(remove, "")
	inside{t, b.spaces.Gateway}.run(remove, "")
	in.expect(true, "tcp", "7", web6)
}
