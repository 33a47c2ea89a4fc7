//go:build integration

package server

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestAServedCallRunsForEachCaller(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		s := h.Server()
		s.Sh(harness.Object{"stdin": "hello", "write": []string{h.Dir}, "cwd": h.Dir}, "cat; touch made").Prints("hello")
		h.Exec("stat", "-c%u", "made").Prints(h.Exec("stat", "-c%u", ".").Out)
		s.Stream(nil, "echo streamed").Result().Prints("streamed")
	})
}
