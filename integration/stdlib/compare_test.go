//go:build integration

package stdlib

import (
	"cmp"
	"context"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/postern/postern/integration/internal/harness"
)

// suite is a program that runs one package's or module's tests.
type suite struct {
	name      string
	argv, env []string
	// dir is where it starts. By default that is an empty folder which it can write.
	dir string
	// flags show it its files in a sandbox.
	flags []string
}

// suiteTimeout bounds one run of a suite, so that a hang fails it. It measures nothing.
const suiteTimeout = 20 * time.Minute

// verdictLine is how Go's tests report under -test.v=test2json. run_module.py does the same.
var verdictLine = regexp.MustCompile(`\x16\s*--- (PASS|FAIL|SKIP): (\S+)`)

const passed = "PASS"

// compare runs a suite on both sides. A test that is skipped inside has not passed there.
func compare(h *harness.Host, s suite) {
	h.WithoutRoot()
	outside, outsideLog := s.run(h, false)
	inside, insideLog := s.run(h, true)
	if count(outside) == 0 {
		h.Fatalf("no test passed outside:\n%s", outsideLog)
	}

	excused, needed, faults := 0, map[exception]bool{}, 0
	for _, test := range slices.Sorted(maps.Keys(outside)) {
		if outside[test] != passed || inside[test] == passed {
			continue
		}
		if e, found := exceptionFor(s.name, test); found {
			needed[e] = true
			excused++
		} else {
			faults++
			h.Errorf("%s passes only outside. Inside: %s", test, cmp.Or(inside[test], "not run"))
		}
	}
	for _, e := range exceptions {
		if e.suite == s.name && !needed[e] {
			h.Errorf("remove the exception for %s, which is not needed. Its reason was: %s", e.test, e.reason)
		}
	}
	if faults > 0 {
		h.Logf("the output inside:\n%s", insideLog)
	}
	h.Logf("%s: of %d tests, %d pass outside and %d inside, with %d exceptions", s.name, len(outside), count(outside), count(inside), excused)
}

// run returns each test's verdict, and all the output. The user and the environment are the same on both sides.
func (s suite) run(h *harness.Host, sandboxed bool) (verdicts map[string]string, log string) {
	work := ownFolder(h)
	dir, argv, env := cmp.Or(s.dir, work), s.argv, append([]string{"LANG=C.UTF-8"}, s.env...)
	if sandboxed {
		flags := slices.Concat(s.flags, []string{"--write", work, "--workdir", dir})
		for _, variable := range env {
			flags = append(flags, "--env", variable)
		}
		argv = slices.Concat([]string{harness.Lab.Postern, "run"}, flags, []string{"--"}, argv)
	} else {
		// These take the place of the sandbox's scratch folders.
		env = append(env, "HOME="+ownFolder(h), "TMPDIR="+ownFolder(h))
		// The shell leads the session. A leader that opens and closes a pseudo-terminal gets SIGHUP.
		argv = append([]string{"sh", "-c", `"$@"; exit`, "sh"}, argv...)
	}

	ctx, cancel := context.WithTimeout(h.Context(), suiteTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = dir, slices.Concat(h.Env, env), harness.Timeout
	// With a session of their own, the tests cannot open the terminal of whoever runs make.
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: h.User, Setsid: true}
	out, err := cmd.CombinedOutput()
	// Both kinds of suite exit with 1 after a failed test. A crash would leave the later tests uncompared.
	if status := h.Status(cmd, err); status > 1 {
		h.Fatalf("%q ended with status %d:\n%s", argv, status, out)
	}

	verdicts = map[string]string{}
	for _, match := range verdictLine.FindAllStringSubmatch(string(out), -1) {
		verdicts[match[2]] = match[1]
	}
	return verdicts, string(out)
}

func count(verdicts map[string]string) (passes int) {
	for _, verdict := range verdicts {
		if verdict == passed {
			passes++
		}
	}
	return passes
}

// ownFolder makes an empty folder of the tests' user.
func ownFolder(h *harness.Host) string {
	dir := h.Folder()
	h.Must(os.Chown(dir, harness.Someone, harness.Someone))
	return dir
}
