//go:build integration

package together

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestTheWholeStory(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) { h.TellStory(harness.Lab.Postern) })
}
