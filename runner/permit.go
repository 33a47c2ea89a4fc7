package runner

import "slices"

func (r *run) checkPermits() error { return nil }

// nestsNamespaces reports whether the command may create namespaces of its own.
func (r *run) nestsNamespaces() bool { return slices.Contains(r.Policy.Permit, "user-namespaces") }
