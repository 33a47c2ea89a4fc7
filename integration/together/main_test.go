//go:build integration

// Package together tests the features in combination, and a coding agent's whole job.
package together

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
