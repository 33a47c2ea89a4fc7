// Package mutants checks the tests. It removes one safeguard at a time from a
// build, never from the checkout, and expects a named test to fail.
//
// `make mutants` runs it. `make test` only checks that each change still applies.
package mutants
