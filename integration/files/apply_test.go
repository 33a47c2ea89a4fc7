//go:build integration

package files

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/integration/internal/harness"
)

// randomChanges returns a script of changes to a few paths, so that they often meet. Some of them fail.
func randomChanges(random *rand.Rand, count int) string {
	path := func() string {
		var parts []string
		for range 1 + random.IntN(3) {
			parts = append(parts, []string{"a", "b", "a.b"}[random.IntN(3)])
		}
		return strings.Join(parts, "/")
	}
	commands := []string{
		"mkdir -p $p", "mkdir -p $p", "mkdir -p $p/c", "[ -p $p ] || echo $n > $p", "[ -p $p ] || echo $n >> $p",
		"echo $n > $p/f", "touch $p", "rm -r $p", "rm -r $p; mkdir $p", "mv -T $p $q", "mv -T $p $q", "mv -T $p x; mv -T x $p",
		"ln -sT $q $p", "ln -T $p $q", "mkfifo $p", "chmod 700 $p", "chmod 755 $p", "chmod 555 $p",
	}
	var script strings.Builder
	for range count {
		command := commands[random.IntN(len(commands))]
		fmt.Fprintf(&script, "p=%s q=%s n=%d; (%s) </dev/null 2>/dev/null || :\n", path(), path(), random.IntN(3), command)
	}
	return script.String()
}

func TestApplyingRandomChangesGivesTheTreeThatTheCommandSaw(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		random := h.Random()
		for range harness.Size(8, 500) {
			setUp, script := randomChanges(random, 40), randomChanges(random, 25)
			asUser(h, "chmod -R u+w .; rm -rf w kept; mkdir w; cd w\n"+setUp)
			before := hostTree(h)
			seen := h.Sh(keepOverlay, script+printTree).Ends("exited", 0).Stdout.Text
			expectTree(h, before)
			h.Postern("apply", "kept").Exits(0)
			if got := hostTree(h); got != seen {
				h.Fatalf("after\n%s\nthe command ran\n%s\nand saw\n%s\nbut the host has\n%s", setUp, script, seen, got)
			}
		}
	})
}

// keepEveryKindOfChange returns the tree before and after the changes.
func keepEveryKindOfChange(h *harness.Host) (before, after string) {
	asUser(h, `chmod -R u+w .; rm -rf w kept; mkdir -p w/tree/in w/ro w/mode w/to-file; cd w
		echo one | tee edited gone tree/in/leaf ro/f to-folder; ln edited linked; chmod 555 ro`)
	after = h.Sh(keepOverlay, `echo two | tee edited linked ro/f >added; rm -r gone tree to-file to-folder; chmod 700 mode
		mkdir to-folder; touch to-file to-folder/f; ln -s edited link; `+printTree).Ends("exited", 0).Stdout.Text
	return hostTree(h), after
}

// disturbApply calls disturb at the nth of apply's calls that change a file, and counts those calls.
func disturbApply(h *harness.Host, nth int, disturb func(*os.Process) syscall.Errno) (out harness.Outcome, calls int) {
	changing := []int32{
		unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2, unix.SYS_UNLINKAT, unix.SYS_MKDIRAT, unix.SYS_SYMLINKAT, unix.SYS_FCHMODAT, unix.SYS_FSYNC,
	}
	out = h.Intercepted([]string{harness.Lab.Postern, "apply", "kept"}, func(first *os.Process, call harness.SystemCall) syscall.Errno {
		if !slices.Contains(changing, call.Number) {
			return 0
		}
		calls++
		if calls == nth {
			return disturb(first)
		}
		return 0
	})
	return out, calls
}

func killApply(process *os.Process) syscall.Errno {
	_ = process.Kill() // the test checks how it ended
	return unix.EINTR
}

func TestApplyFinishesAfterKillsAtRandomMoments(t *testing.T) {
	h := harness.New(t)
	h.WithoutRoot()
	random := h.Random()
	keepEveryKindOfChange(h)
	_, calls := disturbApply(h, 0, nil)
	for _, n := range random.Perm(calls)[:min(calls, harness.Size(10, 1000))] {
		_, after := keepEveryKindOfChange(h)
		out, _ := disturbApply(h, n+1, killApply)
		out.Exits(harness.Killed)
		disturbApply(h, 1+random.IntN(calls/2), killApply)
		h.Postern("apply", "kept").Exits(0)
		expectTree(h, after)
	}
}

func TestAnApplyThatFailsChangesNothingOrSaysSo(t *testing.T) {
	h := harness.New(t)
	h.WithoutRoot()
	keepEveryKindOfChange(h)
	_, calls := disturbApply(h, 0, nil)
	for _, n := range h.Random().Perm(calls)[:min(calls, harness.Size(10, 1000))] {
		before, after := keepEveryKindOfChange(h)
		out, _ := disturbApply(h, n+1, func(*os.Process) syscall.Errno { return unix.EIO })
		if out.Exit != 0 && !strings.Contains(out.Err, "the next apply makes the rest") {
			expectTree(h, before)
		}
		h.Postern("apply", "kept").Exits(0)
		expectTree(h, after)
	}
}

func TestAnInterruptedApplyOverwritesNoLaterEdit(t *testing.T) {
	h := harness.New(t)
	asUser(h, "mkdir w; echo one | tee w/a w/b")
	h.Sh(keepOverlay, "echo two | tee a b").Ends("exited", 0)
	h.Intercepted([]string{harness.Lab.Postern, "apply", "kept"}, func(first *os.Process, _ harness.SystemCall) syscall.Errno {
		if text, _ := os.ReadFile(h.Path("w/a")); string(text) == "two\n" {
			return killApply(first)
		}
		return 0
	}).Exits(harness.Killed)
	asUser(h, "echo mine | tee w/a w/b")
	h.Postern("apply", "kept").Exits(1).Says("w/b has changed", "move these paths away")
	asUser(h, "mv w/b w/c")
	h.Postern("apply", "kept").Exits(0)
	h.Exec("sh", "-c", "cd w; cat $(ls -A)").Prints("mine\ntwo\nmine")
}

// applyTrial also disturbs the calls that only read. The next apply must finish the job.
func applyTrial(h *harness.Host) harness.Trial {
	h.WithoutRoot()
	return func(decide harness.Decider) (harness.Outcome, bool) {
		before, after := keepEveryKindOfChange(h)
		out := h.Intercepted([]string{harness.Lab.Postern, "apply", "kept"}, decide)
		tree := hostTree(h)
		partly := out.Exit == harness.Killed || strings.Contains(out.Err, "the next apply makes the rest")
		out.Expect(tree == after || out.Exit != 0 && (tree == before || partly), "all changes, or none, or to be told, got\n%s", tree)
		h.Postern("apply", "kept").Exits(0)
		expectTree(h, after)
		return out, tree == after
	}
}

func TestAnySystemCallOfApplyMayFail(t *testing.T) {
	h := harness.New(t)
	h.FailEachCall(20, applyTrial(h))
}

func TestKilledAtAnyMomentOfApply(t *testing.T) {
	h := harness.New(t)
	h.KillAtRandom(harness.Size(3, 200), applyTrial(h))
}

func TestAnApplyThatCannotWriteItsJournalLeavesNoTemporaryFile(t *testing.T) {
	h := harness.New(t)
	apply := applyTrial(h)
	// The second journal comes between the staging and the first swap. Each has two syncs, around its rename.
	for _, failing := range []int{3, 4} {
		syncs := 0
		out, done := apply(func(_ *os.Process, call harness.SystemCall) syscall.Errno {
			if call.Number != unix.SYS_FSYNC || !strings.HasPrefix(call.File(), h.Path("kept")) {
				return 0
			}
			if syncs++; syncs == failing {
				return unix.EIO
			}
			return 0
		})
		out.Exits(125).Expect(!done && !strings.Contains(out.Err, "the rest"), "no change")
	}
}

func TestApplyNamesTheFilesWhoseOwnerItCannotKeep(t *testing.T) {
	h := harness.New(t)
	h.UnderSudo()
	asUser(h, "mkdir w; echo one | tee w/mine w/user w/group; chmod 666 w/*")
	h.Must(errors.Join(os.Chown(h.Path("w/user"), 77, harness.Someone), os.Chown(h.Path("w/group"), harness.Someone, 88)))
	h.Sh(keepOverlay, "echo two | tee mine user group added").Ends("exited", 0)
	out := h.Postern("apply", "kept").Exits(0).Says("w/user could not be given its owner and group, 77:4242", "w/group could", "4242:88")
	out.Expect(strings.Count(out.Err, "warning: ") == 2, "no warning for the other files")
	h.Exec("cat", "w/user", "w/group").Prints("two\ntwo")
}

func TestAnApplyWhoseChownFailsChangesNothing(t *testing.T) {
	h := harness.New(t)
	out, done := applyTrial(h)(func(_ *os.Process, call harness.SystemCall) syscall.Errno {
		if call.Number == unix.SYS_FCHOWNAT {
			return unix.EDQUOT
		}
		return 0
	})
	out.Exits(125).Says("chown", "quota").Expect(!done && !strings.Contains(out.Err, "the rest"), "no change")
}
