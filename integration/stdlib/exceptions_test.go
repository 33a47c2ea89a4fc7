//go:build integration

package stdlib

import "strings"

// exception is a test, with its subtests, that cannot pass inside because of a promise in docs/security.md.
type exception struct{ suite, test, reason string }

const noNamespaces = "it makes a user namespace, which the filter refuses without a permit"

var exceptions = []exception{
	{"syscall", "TestAmbientCapsUserns", noNamespaces},
	{"syscall", "TestCloneNEWUSERAndRemap", noNamespaces},
	{"syscall", "TestEmptyCredGroupsDisableSetgroups", noNamespaces},
	{"syscall", "TestPidFDWithUserNS", noNamespaces},
	{"syscall", "TestUnshareUidGidMapping", noNamespaces},
	{"syscall", "TestPidFDClone3", "the filter refuses clone3, as it cannot read whether that call asks for a namespace"},
}

func exceptionFor(suite, test string) (exception, bool) {
	for _, e := range exceptions {
		if e.suite == suite && strings.HasPrefix(test+"/", e.test+"/") {
			return e, true
		}
	}
	return exception{}, false
}
