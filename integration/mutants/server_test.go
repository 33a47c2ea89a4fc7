package mutants

var serverMutants = []mutant{
	{"the socket's mode", "TestOnlyTheServersUserIsAnswered", "internal/server/socket.go", "0o600", "0o666"},
	{"only the server's user", "TestOnlyTheServersUserIsAnswered", "internal/server/listener.go", "int(peer.Uid) != os.Geteuid()", "false"},
	{"no client in a sandbox", "TestNoSandboxCanCallTheServer", "internal/server/listener.go", "network != l.network", "network == 0"},
	{"the socket is hidden", "TestNoSandboxCanCallTheServer", "internal/service/call.go", " r.call.Conceal,", ""},
	{"only a socket is replaced", "TestOnlyAStaleSocketIsReplaced", "internal/server/socket.go", "info.Mode().Type() != os.ModeSocket", "info == nil"},
	{"the server's ceiling", "TestTheServersCeilingBindsEveryCall", "internal/server/request.go", "slices.Clone(s.ceilings)", "nil"},
	{"the server's variables stay outside", "TestVariablesComeOnlyFromTheRequest", "internal/service/call.go", "call.Environ = r.call.Environ", ""},
	{"a hang-up stops the run", "TestHangingUpStopsTheRun", "internal/server/runs.go", "untilHangUp(r.Context())", "untilHangUp(new(http.Request).Context())"},
	{"a hang-up after a further byte is seen", "TestHangingUpStopsTheRun", "internal/server/hangup.go", "err == nil && ready > 0", "err == nil && ready < 0"},
	{"captured output is bounded", "TestTheServerRefusesWhatIsPastItsLimits", "internal/service/shared.go", "c.MaxCapture == 0", "true"},
	{"descriptors are shared out", "TestOneCallCannotTakeAnothersDescriptors", "internal/network/relay/share.go", "Store(int64(n))", "Store(0)"},
	{"no field twice in a request", "TestUnmarshalNamesThePlace", "internal/server/decode.go", "seen[key] = true", ""},
}
