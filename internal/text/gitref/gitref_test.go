package gitref

import (
	"os/exec"
	"testing"
)

func TestRefNamesAreThoseOfGit(t *testing.T) {
	for _, name := range []string{
		"a", "a/b", "a.b", "a./b", "@", "a@b", "{a}", "é", "\xff", "a%2f", "-a", "a.locks", "", "a/", "a//b", ".a", "a/.b",
		"a.", "a..b", "a.lock", "a.lock/b", "a@{1}", "a b", "a\tb", "a\r", "a\x7f", "a~", "a^", "a:", "a?", "*", "[a", `a\b`,
	} {
		name = "refs/heads/" + name
		if want := exec.Command("git", "check-ref-format", name).Run() == nil; IsName(name) != want {
			t.Errorf("%q: valid for git: %t, but not here", name, want)
		}
	}
}
