package mutants

var authorityMutants = []mutant{
	{"only an admin", "internal/authority TestOnlyACurrentAdminChangesAnything", "internal/authority/workspace.go", "!slices.Contains(w.Admins, actor)", "slices.Contains([]string{}, actor)"},
	{"only a reviewed package", "internal/authority TestUnrestrictedNeedsReviewEligibilityAndTheCeiling", "internal/authority/packages.go", "p.Reviewed && ", ""},
	{"an upgrade restricts", "internal/authority TestUpgradeKeepsAllButTheTrust", "internal/authority/change.go", "= next, ref, Restricted", "= next, ref, i.NetworkAccess"},
	{"a grant is stored whole", "internal/authority TestAnEntryThatTheRowsCannotHoldIsRefused", "internal/authority/additions.go",
		"if !holdsWhole(rows, grant) {", "if false {"},
	{"a call cannot widen", "internal/authority TestACallCanOnlyNarrow", "internal/authority/narrow.go", `!isLimit && flag.Name != "deny" {`, "!isLimit && false {"},
	{"the package's digest", "internal/authority TestFilesAreCheckedBeforeEachCall", "internal/authority/cache.go", "} else if !intact {", "} else if !intact && false {"},
	{"a writer's place in the queue", "internal/authority TestReadersDoNotStarveAChange", "internal/authority/sqlite.go", "flock.OpenFair(", "flock.OpenContext("},
	{"the store's change counter", "internal/authority TestAReloadNeedsNoLockUntilTheStoreChanges", "internal/authority/stamp.go", "now == then", "now.modified == then.modified"},
	{"a reload in WAL mode", "internal/authority TestAReloadSeesChangesInAWriteAheadLog", "internal/authority/stamp.go", " || then.usesWAL()", ""},
	{"a newer store cuts a run", "internal/authority TestAReloadTellsAFailureFromARefusal", "internal/authority/reload.go", "errors.Is(err, errNewer)", "false"},
	{"a failed check is no mismatch", "internal/authority TestALiveRunKeepsItsFiles", "internal/authority/bundle/digest.go", "if unfit ||", "if unfit || err != nil ||"},
	{"files that change while added", "internal/authority TestFilesThatChangeWhileTheyAreAddedAreRefused", "internal/authority/upload.go", "digest.String() != u.pkg.digest()", "false"},
	{"SQLite's heap", "internal/authority TestTheLargestAuditEntryFits", "internal/authority/sqlite.go", "= 1 << 30", "= 1 << 28"},
	{"only a regular file is a store", "TestWhatIsNoStoreIsLeftAlone", "internal/authority/sqlite.go", "if !info.Mode().IsRegular() {", "if false {"},
	{"only one's own file becomes a store", "TestWhatIsNoStoreIsLeftAlone", "internal/authority/migrate.go", "!= os.Geteuid()", "!= os.Geteuid() && false"},
	{"a commit syncs its folder", "TestACommitIsPrivateAndSurvivesAPowerCut", "internal/authority/sqlite.go", "synchronous(extra)", "synchronous(full)"},
	{"the journal's mode", "TestACommitIsPrivateAndSurvivesAPowerCut", "internal/authority/sqlite.go", `"modeof="`, `"unused="`},
}
