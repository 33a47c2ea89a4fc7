//go:build integration

// Package images tests runs whose root is a container image or a folder.
package images

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
