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
}
