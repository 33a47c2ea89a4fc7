// Package integration tests the postern binary from outside, against the real
// kernel, with real clients and the servers of internal/lab.
//
// Each folder with a packages.txt is a group of tests on one subject. They need root,
// the build tag "integration" and those Debian packages; make sees to all three:
//
//	make test GROUP=network RUN=Resolver
//
// A test starts with harness.New. The tests of a group share one lab and its
// logs, so they do not run in parallel.
//
// This folder's own tests check the direction of imports, and need no root.
package integration
