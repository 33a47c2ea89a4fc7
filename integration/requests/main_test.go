//go:build integration

// Package requests tests request rules, git rules and credentials that stay outside the sandbox.
package requests

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
