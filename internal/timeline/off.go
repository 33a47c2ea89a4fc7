//go:build !timeline

// Package timeline shows the benchmark where the time of a start goes. It does
// something only in a build with the tag "timeline".
package timeline

// Mark notes that the named part of a run begins.
func Mark(string) {}
