//go:build integration

// Package stdlib runs tests of Go's and Python's standard libraries outside a sandbox and inside one,
// and fails if one passes only outside. Only `make test-stdlib` runs it.
package stdlib

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
