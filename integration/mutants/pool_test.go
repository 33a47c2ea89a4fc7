package mutants

var poolMutants = []mutant{
	{"a prepared root is read-only again", "TestAPreparedSandboxIsLikeAColdOne", "internal/sandbox/rootfs/late.go",
		"&unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}", "&unix.MountAttr{}"},
	{"a prepared sandbox is for one user", "TestAPreparedSandboxHasTheCallsGroups", "runner/pool_call.go",
		"!reflect.DeepEqual(wanted.User, base.User)", "!reflect.DeepEqual(base.User, base.User)"},
	{"a prepared sandbox is for one umask", "TestAPreparedSandboxHasTheCallsUmask", "runner/pool_call.go",
		"wanted.Umask != base.Umask", "false"},
	{"a late mount covers no earlier one", "TestBeyondAddsOnlyWhatCanComeLast", "internal/sandbox/rootfs/late.go",
		"return covered(earlier.Path) ||", "return false ||"},
	{"a prepared sandbox has the host's mounts", "TestAPreparedSandboxIsNeverStale", "runner/pool_sandbox.go",
		" && !s.host.Changed()", ""},
	{"a prepared sandbox keeps its covers", "TestWatchNoticesAReplacedFileOrFolder", "internal/sandbox/rootfs/watch.go",
		"identify(name) != was", "false && identify(name) != was"},
	{"a prepared PID 1 has the filter", "TestAPreparedSandboxConfinesTheProbe", "runner/pool_sandbox.go",
		"seccomp.Filter(*s.filter)", "append(seccomp.Filter(*s.filter)[:1], seccomp.Filter(seccomp.Options{UserNamespaces: true, Perf: true})...)"},
	{"a dead sandbox is not used", "TestAPreparedSandboxThatHasDiedIsNotUsed", "runner/pool_sandbox.go",
		" && s.box.Init.Waiting()", ""},
}
