//go:build !timeline

package timeline

// Mark notes that the named part of a run begins.
func Mark(string) {}
