//go:build !cgo

package pid1

// The sandbox enters its namespaces, and runs its PID 1, in C. This name is
// undefined so that the compiler's error says what to do.
var _ = postern_needs_cgo__install_gcc_and_set_CGO_ENABLED_to_1
