package mutants

var credentialMutants = []mutant{
	{"no secret in clear text", "TestThePlaceholderIsSwappedNowhereElse", "internal/network/httpproxy/credentials.go",
		"case e.session.encrypted:", "case true:"},
	{"a second header is foreign", "TestForeignCredentialsAndTraceAreRefused", "internal/network/credential/swap.go",
		"len(values) > 1 ||", ""},
	{"scrubbing across chunks", "TestAnswersAreScrubbed", "internal/network/credential/stream.go",
		"s.decided = s.forms.unfinished(s.raw)", "s.decided = len(s.raw)"},
	{"no other variable holds a credential", "TestTheSecretIsNowhereInTheSandbox", "runner/env.go",
		"r.credentials.Scrub(env[name])", "env[name]"},
	{"an unknown encoding is withheld", "TestOddAnswersRevealNothing", "internal/network/credential/answer.go",
		`encoding == "identity" ||`, `encoding == "br" ||`},
	{"an answer's headers are scrubbed", "TestAnswersAreScrubbed", "internal/network/credential/answer.go",
		"s.ScrubHeader(response.Header)", ""},
	{"an answer's trailers are scrubbed", "TestAnswersAreScrubbed", "internal/network/credential/answer.go",
		"b.set.ScrubHeader(b.response.Trailer)", ""},
	{"WebSocket messages are scrubbed", "TestWebSocketMessagesAreScrubbed", "internal/network/credential/answer.go",
		"{s.WebSocket(conn), conn}", "{conn, conn}"},
	{"no TRACE with a credential", "TestForeignCredentialsAndTraceAreRefused", "internal/network/httpproxy/credentials.go",
		"if credential.Echoes(e.r.Method) {", "if false {"},
}
