//go:build integration

// Package faults tests postern under failing system calls, kills, shortages and load.
package faults

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
