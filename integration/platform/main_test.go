//go:build integration

// Package platform tests installations as a platform runs them: ceilings, records, packages, and one store for many hosts.
package platform

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
