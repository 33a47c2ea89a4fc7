package mutants

var gitMutants = []mutant{
	{"git: a push's refs get a verdict", "TestGitPushIsDecidedByEveryRef", "internal/network/httpproxy/git.go",
		"e.request.Refs = push.Refs", "e.request.Refs = push.Refs[:min(1, len(push.Refs))]"},
	{"git: deletes are told apart", "TestPushIsReadAndHandedBack", "internal/network/githttp/push.go",
		`strings.Trim(fields[1], "0") == ""`, "false"},
	{"git: ref names are valid", "TestAmbiguousPushIsRefused", "internal/network/githttp/push.go",
		"if !gitref.IsName(fields[2]) {", "if false && !gitref.IsName(fields[2]) {"},
	{"git: a refused pack is read to its end", "TestGitPushesALargePack", "internal/network/httpproxy/git.go",
		"_, _ = io.Copy(io.Discard, e.r.Body)", ""},
	{"git: a fetch rule grants no push", "TestGitPushNeedsARuleForItsRepository", "policy/git.go",
		"(service == gitFetch || len(rule.Push) > 0) && ", ""},
	{"git: a rule is for its repositories", "TestGitFetchesByRepository", "policy/git.go",
		" && glob.Match(rule.repoPattern(), repo)", ` && repo != ""`},
}
