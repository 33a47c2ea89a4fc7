//go:build integration

// Package cli tests the subcommands and what they store: results, policies, imports and installations.
package cli

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
