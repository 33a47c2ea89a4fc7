//go:build integration

// Package sandbox tests what a command sees and may do: files, privileges, limits, streams, and how a run ends.
package sandbox

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
