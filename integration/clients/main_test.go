//go:build integration

// Package clients runs real clients in the sandbox: language runtimes, package managers, ssh, psql and Chromium.
package clients

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
