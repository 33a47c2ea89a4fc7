package mutants

var policyMutants = []mutant{
	{"deny wins", "TestDenyWins", "policy/network.go", "if e.appliesTo(r.Protocol) && hasPort(e.Ports, r.Port) {", "if false {"},
	{"the guard on private addresses", "TestGuardedAddresses", "policy/guard.go", "return e.Name[0] != '*' && !e.packaged", "return true"},
	{"the guard on link-local addresses", "TestGuardedAddresses", "policy/guard.go", `add(sensitive, "link-local"`,
		`add(public, "link-local"`},
	{"the guard on metadata addresses", "TestDecide", "policy/guard.go", `add(sensitive, "metadata"`, `add(public, "metadata"`},
	{"the guard on the host's addresses", "TestHostsOwnAddressesNeedTheirOwnGrant", "policy/guard.go",
		"if own && g.class < sensitive {", "if false {"},
	{"the guard on IPv4 inside IPv6", "TestGuardSeesIPv4InsideIPv6", "policy/guard.go", "if within(p, embedding) {", "if false {"},
	{"binary grants", "TestBinaryGrant", "policy/network.go", "if r.Runs != nil && r.Runs(e.Binary) {", "if true {"},
	{"ceilings", "TestUpdateChangesALiveRunInsideItsCeiling", "policy/ceiling.go", `gap != "" && !e.inManifest {`, "false {"},
	{"the guard on special ranges", "TestSpecialRangesAreGuarded", "policy/guard.go", `add(private, "special-purpose"`,
		`add(public, "special-purpose"`},
	{"deny entries behind a local NAT64", "TestDenyCoversTheAddressBehindALocalTranslator", "policy/nat64.go",
		"if localNAT64().Contains(t.addr) {", "if false {"},
	{"the guard behind a local NAT64", "TestWhatReachesEachGuardedRange", "policy/guard.go",
		"if g.prefix.Addr().Is4() {", "if false {"},
	{"the public suffix warning", "TestWildcardOverAPublicSuffixGetsAWarning", "policy/warn.go",
		"publicSuffixIn(e.Name); found {", "publicSuffixIn(e.Name); found && false {"},
}
