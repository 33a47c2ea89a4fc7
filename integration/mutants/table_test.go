package mutants

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// mutant is postern without one safeguard: in file, from is replaced by to.
// test is the test that has to notice, after its folder unless that is integration.
type mutant struct{ safeguard, test, file, from, to string }

var mutants = []mutant{
	// The ruleset. The relay would hide its faults from a test of the whole.
	{"the last rule denies", "internal/network/boundary TestRulesetAloneDenies", "firewall/ruleset.go",
		`newRule("not granted", goTo(denied))`, `newRule("not granted", goTo(granted))`},
	{"the denied sets", "internal/network/boundary TestRulesetAloneDenies", "firewall/ruleset.go", "r.addSpans(deniedKind, deniedSpans)", "_ = deniedSpans"},
	{"the guarded sets", "internal/network/boundary TestRulesetAloneDenies", "firewall/ruleset.go", "r.addSpans(guardedKind, policy.Guarded(own))", ""},
	{"the chain drops by default", "TestRulesetReadsWellInNft", "firewall/batch.go", "ChainPolicyDrop", "ChainPolicyAccept"},
	{"other protocols are denied", "TestOtherProtocolsAreDropped", "firewall/ruleset.go", `"no other protocol is relayed", goTo(denied)`, `"", accept()`},
	{"denials are recorded", "TestDeniedConnectionIsRefusedAndRecorded", "firewall/ruleset.go", "logTo(deniedGroup), ", ""},
	{"no ruleset, no command", "TestAHostThatCannotEnforceIsRefusedWithTheRemedy", "runner/run.go", "warnings, err := network.Ready()", "warnings, _ := network.Ready()"},

	// The verdict.
	{"deny wins", "TestDenyWins", "policy/network.go", "if e.carries(r.Protocol) && hasPort(e.Ports, r.Port) {", "if false {"},
	{"the guard on private addresses", "TestGuardedAddresses", "policy/guard.go", "return e.Name[0] != '*' && !e.packaged", "return true"},
	{"the guard on link-local addresses", "TestGuardedAddresses", "policy/guard.go", `add(sensitive, "link-local"`, `add(public, "link-local"`},
	{"the guard on metadata addresses", "policy TestDecide", "policy/guard.go", `add(sensitive, "metadata"`, `add(public, "metadata"`},
	{"the guard on the host's addresses", "TestHostsOwnAddressesNeedTheirOwnGrant", "policy/guard.go", "if own && g.class < sensitive {", "if false {"},
	{"the guard on IPv4 inside IPv6", "TestGuardSeesIPv4InsideIPv6", "policy/guard.go", "if within(p, carrier) {", "if false {"},
	{"the guard on answers", "TestGuardedAddressesAreRemovedFromAnswers", "internal/network/gateway/resolver.go", "case verdict.Allowed:", "case true:"},
	{"the guard when dialling", "TestGuardIsAppliedAgainWhenDialling", "internal/network/gateway/connect.go", "if !f.review() {", "if false {"},
	{"ungranted names stay inside", "TestResolverKeepsUngrantedNamesInside", "internal/network/gateway/resolver.go",
		"lookupVerdict(current.Network, name); !verdict.Allowed {", "lookupVerdict(current.Network, name); false {"},
	{"the name check", "TestSecondSiteOnAGrantedAddressIsRefused", "internal/network/gateway/judge.go", "case !needsName:", "case true:"},
	{"a greeting must be readable", "TestRequestThatNeverGivesItsNameIsRefused", "internal/network/gateway/flow.go", "if r.Allowed && f.unreadable && f.strict {", "if false {"},
	{"binary grants", "TestBinaryGrant", "policy/network.go", "if r.Runs != nil && r.Runs(e.Binary) {", "if true {"},
	{"a verdict is for one SYN", "internal/network/gateway TestAVerdictDoesNotPassToThePortsNextOwner", "internal/network/gateway/connect.go",
		" && f.syn.Sequence() == syn.Sequence()", ""},
	{"ceilings", "TestUpdateChangesALiveRunInsideItsCeiling", "policy/ceiling.go", `gap != "" && !e.packaged {`, "false {"},
	{"a policy's ceilings bind an update", "runner TestThePolicysCeilingsBindAnUpdate", "runner/update.go", "all := r.Policy.Network.Ceilings()", "var all []policy.Source"},
	{"an update resets what it revokes", "internal/network/gateway TestUpdateResetsWhatIsRevoked", "internal/network/gateway/gateway.go", "\t\tf.review()\n", "\t\t_ = f\n"},
	{"the early IPv6 local route", "internal/network/boundary TestIPv6WorksBeforeTheKernelAddsItsLocalRoutes", "netns/link.go", "if own.Addr().Is4() {", "if true {"},
	{"names in cleartext HTTP/2", "TestCleartextHTTP2NamesAreChecked", "internal/network/sniff/http2.go", "return scanHeaderBlock(block)", "return nil, Complete"},
	{"a CONNECT target's own port", "TestProxyGrantedByNameReachesGrantedTargets", "internal/network/gateway/namecheck.go", "sniff.TunnelPort(f.greeting.seen)", "0"},
	{"room for a burst of datagrams", "TestBurstsOfDatagramsArrive", "internal/network/gateway/exchange.go", "enlargeBuffers(fd)", ""},
	{"the host's order of families", "TestAddressFamiliesAreInTheHostsOrder", "netns/link.go", "preferred := hostPreference()", "preferred := preference{uniqueLocal: true}"},
	{"the guard on special ranges", "TestSpecialRangesAreGuarded", "policy/guard.go", `add(private, "special-purpose"`, `add(public, "special-purpose"`},
	{"deny entries behind a local NAT64", "policy TestDenyCoversTheAddressBehindALocalTranslator", "policy/nat64.go", "if localNAT64().Contains(t.addr) {", "if false {"},
	{"the guard behind a local NAT64", "policy TestWhatReachesEachGuardedRange", "policy/guard.go", "if g.prefix.Addr().Is4() {", "if false {"},
	{"the public suffix warning", "policy TestWildcardOverAPublicSuffixGetsAWarning", "policy/warn.go", "publicSuffixIn(e.Name); found {", "publicSuffixIn(e.Name); found && false {"},
	{"the host's search order", "TestNamesResolveAsOnTheHost", "internal/network/hostdns/search.go", `if strings.Count(name, ".") < c.Ndots {`, "if false {"},
	{"a guarded completion ends the search", "TestEveryClientSearchesInTheHostsOrder", "internal/network/gateway/search.go", "return g.listed.has(withMarker(l.Name))", "return false"},
	{"the host's order of servers", "internal/network/hostdns TestSlowServerKeepsItsPlace", "internal/network/hostdns/servers.go", "if s.isSuspect() {", "if true {"},
	{"the bound on flows", "TestOpenFlowsAreBounded", "internal/network/gateway/admit.go", "return len(g.flows) >= g.flowLimit", "return false"},
	{"one dial for each SYN", "internal/network/gateway TestLateCopyOfASYNStartsNoDial", "internal/network/gateway/connect.go", "\tg.answers.add(f.syn, false)\n", ""},
	{"silent dials give way", "TestSilentDestinationTakesNoOthersPlace", "internal/network/gateway/admit.go", "p.count[f.dst] > own {", "false {"},
	{"keep-alive reaches the server", "TestKeepAliveFindsADeadServer", "internal/network/gateway/idle.go", "f.mute(silent && ", "f.mute(false && silent && "},
	{"a closed client frees its place", "TestClosedConnectionsFreeTheirPlaces", "internal/network/owner/diag.go", "return found && inode == 0", "return false && found && inode == 0"},
	{"a cut upload is reported", "TestCutUploadIsReported", "internal/network/gateway/upload.go", "\t\tf.warnOfCut(cause)\n", ""},
	{"only delivered bytes count", "TestLastBytesToADeadServerAreNotCounted", "internal/network/gateway/upload.go", "if f.meter != nil {", "if false {"},

	// The process.
	{"seccomp", "TestProbeGetsThroughNowhere", "internal/sandbox/pid1/pid1.c", "prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &c->filter) == 0", "1"},
	{"no new namespaces", "TestProbeGetsThroughNowhere", "seccomp/seccomp.go", "return refuseBits(0, namespaceFlags)", "return verdict(allow)"},
	{"no vsock", "TestProbeGetsThroughNowhere", "seccomp/seccomp.go", "unix.AF_UNIX, unix.AF_INET,", "unix.AF_VSOCK, unix.AF_UNIX, unix.AF_INET,"},
	{"no typing into a terminal", "TestProbeGetsThroughNowhere", "seccomp/seccomp.go", "unix.TIOCSTI, ", ""},
	{"foreign ABIs are killed", "TestProbeGetsThroughNowhere", "seccomp/compile.go", "= unix.SECCOMP_RET_KILL_PROCESS", "= unix.SECCOMP_RET_LOG"},
	{"no setuid file", "TestNoSetuidFileIsLeft", "seccomp/seccomp.go", "if !o.NoSetID {", "if true {"},
	{"no capabilities", "TestNoPrivilege", "runner/config.go", "Capabilities: &configs.Capabilities{}, ", ""},
	{"no capabilities without root", "TestEveryCallerGetsTheSameConfinement", "internal/sandbox/pid1/pid1.c", "prctl(PR_CAPBSET_DROP, cap) == 0", "prctl(PR_CAPBSET_READ, cap) >= 0"},
	{"PID 1 cannot be read", "TestInitIsOutOfReach", "internal/sandbox/pid1/pid1.c", "prctl(PR_SET_DUMPABLE, 0) == 0", "1"},
	{"PID 1's channel is its own", "TestOnlyStandardStreamsAreInherited", "internal/sandbox/pid1/pid1.c", "fcntl(CHANNEL, F_SETFD, FD_CLOEXEC) == 0", "1"},
	{"a fresh IPC namespace", "TestNamespacesAreFresh", "runner/config.go", "{Type: configs.NEWIPC}, ", ""},
	{"a closed environment", "TestEnvironmentIsClosed", "runner/env.go", "var list []string", "list := os.Environ()"},
	{"root is a stand-in", "TestRootsOwnFilesStayUnreadable", "runner/identity.go", "case who.UID == 0:", "case false:"},
	{"limits", "TestPidsLimit", "runner/run.go", "Cgroups: r.cgroupFiles,", ""},
	{"the memory limit", "TestMemoryLimit", "runner/run.go", "Memory: limits.Memory, ", ""},
	{"the timeout", "TestTimeoutSendsTermThenKill", "runner/supervise.go", "s.timeout = time.After(limit)", ""},
	{"PID 1's limits are its own", "TestCommandCannotLimitOrSlowPID1", "seccomp/seccomp.go", "return refuseValue(0, 1, verdict(allow))", "return nil"},
	{"PID 1 never spins", "TestPID1ExitsWhenItCannotWait", "internal/sandbox/pid1/pid1.c", "if (errno != EINTR)", "if (0)"},
	{"the runner kills PID 1", "TestRunnerKillsAPID1ThatDoesNotAnswer", "runner/supervise.go", "case <-overdue:", "case <-overdue:\n\t\t\tcontinue"},
	{"a command cannot suspend its caller", "TestACommandCannotSuspendTheProgramThatCallsPostern", "runner/supervise.go", "s.jobControl && terminal.MaySuspend()", "true"},
	{"death with the runner", "TestNothingIsLeftAfterKill9", "internal/sandbox/pid1/pid1.c", "if (n <= 0)\n\t\t\t_exit(125);", "if (n <= 0)\n\t\t\tpause();"},
	{"the sweep", "TestNothingIsLeftAfterKill9", "runner/run.go", "r.background.Go(r.registry.Sweep)", ""},
	{"masking", "TestSecretsAreMaskedEverywhere", "runner/streams.go", "r.secrets.Mask(dst)", "output.NewSecrets(nil).Mask(dst)"},
	{"names of missing capabilities", "TestARefusalNamesTheCapabilityThatIsMissing", "internal/sandbox/privilege/privilege.go", "missing = append(missing, needed.name)", ""},

	// The files.
	{"read-only system folders", "TestSystemFoldersAreReadOnly", "internal/sandbox/rootfs/source.go", "if !step.Writable {", "if !step.Writable && step.Kind != fs.System {"},
	{"read-only named paths", "TestReadAndWrite", "internal/sandbox/rootfs/source.go", "if !step.Writable {", "if step.Kind == fs.System {"},
	{"a read-only root", "TestSystemFoldersAreReadOnly", "runner/config.go", "Readonlyfs: true, ", ""},
	{"a read-only /proc/sys", "TestProbeGetsThroughNowhere", "runner/config.go", `ReadonlyPaths: []string{"/proc/sys"},`, ""},
	{"hidden paths", "TestHide", "internal/sandbox/rootfs/build.go", "return b.hide(step.Path)", "return nil"},
	{"the policy and the result are protected", "TestPolicyResultAndProgramCannotBeChangedFromInside", "fs/plan.go", "\tp.protect()\n", ""},
	{"postern's own folders are concealed", "TestRuntimeFolderIsNeverVisible", "fs/plan.go", "\tp.conceal()\n", ""},
	{"restricted paths are pinned", "TestRestrictedPathsCannotBeMovedAside", "fs/plan.go", "\tp.pinParents()\n", ""},
	{"planted links are refused", "TestAPlantedLinkWidensNothing", "fs/named.go", "if within(k.at, dir) {", "if dir == \"\" {"},
	{"files are opened as the caller", "TestUnderSudoFilesAreOpenedAsTheCaller", "internal/sys/account/account.go", "if a.UID == os.Geteuid() {\n\t\treturn fn()", "if true {\n\t\treturn fn()"},

	// Installations.
	{"only an admin", "internal/authority TestOnlyACurrentAdminChangesAnything", "internal/authority/workspace.go", "!slices.Contains(w.Admins, actor)", "slices.Contains([]string{}, actor)"},
	{"only a reviewed package", "internal/authority TestUnrestrictedNeedsReviewEligibilityAndTheCeiling", "internal/authority/packages.go", "p.Reviewed && ", ""},
	{"an upgrade restricts", "internal/authority TestUpgradeKeepsAllButTheTrust", "internal/authority/change.go", "= next, ref, Restricted", "= next, ref, i.NetworkAccess"},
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
	{"a run checks the store itself", "TestARevocationOutlivesTheCommandThatSavedIt", "runner/run.go", "\tr.followInstallation()\n", ""},

	// Imports.
	{"E2B's blocked ranges", "internal/authoring/importer TestTranslations", "internal/authoring/importer/e2b.go", "return contains(b, e.Prefix)", "return false"},
	{"E2B's names stay public", "internal/authoring/importer TestE2BNeverWidens", "internal/authoring/importer/e2b.go", "if exactName != nil {", "if false {"},
	{"OpenShell's blocked addresses", "internal/authoring/importer TestTranslations", "internal/authoring/importer/openshell.go",
		"case blocked, openShellBlocks(e.Prefix.String()):", "case blocked && false:"},
	{"OpenShell's blocked ports", "internal/authoring/importer TestTranslations", "internal/authoring/importer/openshell_blocked.go",
		`strings.Contains(host, "*") ||`, "true ||"},
}

const checkout = "../.."

func (m mutant) target() (folder, test string) {
	if folder, test, ok := strings.Cut(m.test, " "); ok {
		return folder, test
	}
	return "integration", m.test
}

// source returns the changed file.
func (m mutant) source(t *testing.T) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(checkout, m.file))
	if n := strings.Count(string(data), m.from); err != nil || n != 1 {
		t.Errorf("%s: want %q once in %s, found it %d times (%v)", m.safeguard, m.from, m.file, n, err)
	}
	return strings.Replace(string(data), m.from, m.to, 1)
}

func TestEachChangeStillApplies(t *testing.T) {
	for _, m := range mutants {
		m.source(t)
	}
}
