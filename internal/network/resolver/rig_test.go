package resolver

import (
	"testing"

	"github.com/postern/postern/internal/network/internal/fixture"
)

// rig is a resolver on loopback sockets.
type rig struct {
	*Resolver
	*fixture.Fixture
}

func must[T any](value T, err error) T { return fixture.Must(value, err) }

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	fixture.Equal(t, got, want)
}

func newRig(t testing.TB, section string, changes ...func(*Config)) *rig {
	t.Helper()
	f := fixture.New(t, section)
	config := Config{
		Rules: &f.Rules, Ledger: f.Ledger, Warnings: &f.Warnings, Own: fixture.Own,
		UDP: f.UDP, TCP: f.TCP, Host: f.Host, AddToRuleset: f.AddToRuleset,
	}
	for _, change := range changes {
		change(&config)
	}
	r := &rig{New(t.Context(), config), f}
	r.Start()
	t.Cleanup(r.Close)
	return r
}
