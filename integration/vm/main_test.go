//go:build integration

// Package vm tests what needs a kernel and a systemd of its own. Only `make test-vm` runs it.
package vm

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
