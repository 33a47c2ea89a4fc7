package relay

import "sync/atomic"

// descriptorShare is zero in a process that has one run.
var descriptorShare atomic.Int64

// ShareDescriptors has each later relay size its limits for n descriptors, and not for all of the process's.
func ShareDescriptors(n int) { descriptorShare.Store(int64(n)) }

// shared lowers a limit to a quarter of the run's share, if it has one. Flows hold two
// descriptors each, and exchanges and connections to decrypted hosts one.
func shared(limit int) int {
	if n := int(descriptorShare.Load()); n > 0 {
		return min(limit, n/4)
	}
	return limit
}
