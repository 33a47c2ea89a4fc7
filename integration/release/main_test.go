//go:build integration

// Package release tests what is shipped beside the binary: the packages, the action, the manual and the examples.
package release

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
