//go:build integration

// Package files tests the files that a command sees, the warnings about them, and overlays.
package files

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
