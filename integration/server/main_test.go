//go:build integration

// Package server tests postern serve, and its clients.
package server

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
