//go:build integration

// Package network tests what a command can reach: grants, DNS, the guard, the relay and upstream proxies.
package network

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
