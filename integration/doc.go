// Package integration tests the postern binary from outside, against the real
// kernel, with real clients and the servers of internal/lab.
//
// The tests need root and the build tag "integration"; `make test` sees to
// both. To run some of them:
//
//	make integration RUN=Resolver
//
// A test starts with newHost, in harness_test.go. Tests share one lab and its
// logs, so they do not run in parallel.
package integration
