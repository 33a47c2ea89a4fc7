package relay

import "sync/atomic"

// descriptorShare is zero in a process that has one run.
var descriptorShare atomic.Int64

// ShareDescriptors has each later relay size its limits for n descriptors, and not for all of the process's.
func ShareDescriptors(n int) { descriptorShare.Store(int64(n)) }
