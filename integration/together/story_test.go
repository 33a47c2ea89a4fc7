//go:build integration

package together

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestTheWholeStory(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) { h.TellStory(harness.Lab.Postern) })
}

// The demo makes a lab of its own inside this one, from an environment as empty as sudo leaves it.
func TestTheDemo(t *testing.T) {
	h := harness.New(t)
	h.Build(h.Checkout("."), `go build -trimpath -buildvcs=false -o "$1" ./integration/cmd/demo`, h.Path("demo"))
	h.Exec("sh", "-c", `exec env -i PATH="$PATH" POSTERN="$0" ./demo`, harness.Lab.Postern).Exits(0).
		Says("cloned from the lab", "denied other.example", "table inet", "Act 2", "ref-not-granted")
}
