package mutants

var authoringMutants = []mutant{
	{"E2B's blocked ranges", "TestTranslations", "internal/authoring/importer/e2b.go",
		"return contains(b, e.Prefix)", "return false"},
	{"E2B's names stay public", "TestE2BNeverWidens", "internal/authoring/importer/e2b.go",
		"if exactName != nil {", "if false {"},
	{"OpenShell's blocked addresses", "TestTranslations", "internal/authoring/importer/openshell.go",
		"case blocked, openShellBlocks(e.Prefix.String()):", "case blocked && false:"},
	{"OpenShell's blocked ports", "TestTranslations", "internal/authoring/importer/openshell_blocked.go",
		`strings.Contains(host, "*") ||`, "true ||"},
	{"OpenShell's rules bind other endpoints", "TestOpenShellNeverWidens", "internal/authoring/importer/openshell_grants.go",
		"e.enforced && e.filtered || c.binds(others, binary)", "e.enforced && e.filtered"},
	{"OpenShell's deny rules", "TestOpenShellNeverWidens", "internal/authoring/importer/openshell_grants.go",
		"c.denyRequests(others)", "c.denyRequests(nil)"},
	{"OpenShell's queries", "TestOpenShellNeverWidens", "internal/authoring/importer/openshell_rules.go",
		"case rule.partial:", "case false:"},
}
