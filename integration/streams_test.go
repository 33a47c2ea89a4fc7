//go:build integration

package integration

import (
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestShortLinesOfParallelRunsStayWhole(t *testing.T) {
	// The reader starts late, so that the writers queue up on a full pipe.
	const script = `
for n in 1 2 3 4; do "$0" run -- awk -v n=$n 'BEGIN { for (i = 0; i < 20000; i++) { printf "%d%046d\n", n, 0; fflush() } }' & done |
	{ sleep 0.5; sort | uniq -c | awk '{print $1, length($2)}'; }`
	newHost(t).exec("sh", "-c", script, world.Postern).prints(strings.Repeat("20000 47\n", 4))
}

func TestQuietLeavesStderrToTheCommand(t *testing.T) {
	h := newHost(t)
	const noisy = "--allow web.example:53 --env UNSET --timeout 1s --fail-on-denial"
	for _, script := range []string{"curl -s other.example; echo mine >&2", "echo mine >&2; sleep 600"} {
		out := h.exec(runArgv(noisy, []string{"sh", "-c", script})...).says("opens nothing", "UNSET")
		quiet := h.exec(runArgv("-q --result result "+noisy, []string{"sh", "-c", script})...).exits(out.status)
		quiet.expect(quiet.stderr == "mine\n", "only the command's stderr")
		parseResult(quiet, h.read("result")).warns("NOT_ENFORCED", "opens nothing").warns("UNSET_VARIABLE", "UNSET")
	}
	h.postern("run", "-q", "--learn", "--", "true").exits(0).says("NOT ENFORCING")
	h.postern("run", "-q", "--", "no-such-command").exits(127).says("not found")
}

func TestJSONTakesLittleMoreMemoryThanItKeeps(t *testing.T) {
	const kept = 12 << 20
	h := newHost(t)
	peak := func(script string) (result, int64) {
		var stdout strings.Builder
		cmd := h.command(runArgv(fmt.Sprint("--json --max-output ", kept), []string{"sh", "-c", script})...)
		cmd.Stdout = &stdout
		// The child's peak starts at that of the process which it is executed from.
		cmd.Path, cmd.Args = "/usr/bin/python3", append(pythonArgv(`
import resource, subprocess
subprocess.run(sys.argv[1:])
open("peak", "w").write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))`), cmd.Args...)
		status := h.status(cmd, cmd.Run())
		var kiB int64
		_, err := fmt.Sscan(h.read("peak"), &kiB)
		h.must(err)
		return parseResult(outcome{t, cmd.Args, status, "", ""}, stdout.String()), kiB << 10
	}
	_, idle := peak("true")
	for name, unit := range map[string]string{"text": `é<b>`, "escapes": `\001\177`, "not UTF-8": `\377`} {
		r, used := peak(fmt.Sprintf(`yes "$(printf '%s')" | head -c %d`, unit, 2*kept))
		h.Logf("%s: %.1f times the kept output", name, float64(used-idle)/kept)
		r.expect(used-idle <= 5*kept, "%s to take at most five times %d bytes, not %d", name, kept, used-idle)
		exact, err := base64.StdEncoding.DecodeString(r.Stdout.Base64)
		h.must(err)
		if name != "not UTF-8" {
			exact = []byte(r.Stdout.Text)
		}
		r.expect(len(exact) > kept && r.Stdout.Text == strings.ToValidUTF8(string(exact), "\uFFFD") && r.Stdout.Truncated, "the whole of %s", name)
	}
}

func TestPathsNeedNotBeUTF8(t *testing.T) {
	eachCaller(t, func(h *host) {
		const odd = "caf\xe9"
		h.write(odd+"/in\xff", "read\n")
		h.write(odd+"/secret\xff", "hidden\n")
		h.write(odd+"/policy\xff.yaml", "filesystem: {write: .}")
		h.must(os.Symlink(odd, h.path("link\xfe")))
		h.must(os.Chmod(h.path(odd), 0o777))
		flags := "-p " + odd + "/policy\xff.yaml --hide " + odd + "/secret\xff -w " + odd + "/new\xfd -C " + odd + " --result " + odd + "/result\xff"
		h.sh(flags, "cat in*; ! cat secret* 2>/dev/null || exit 9; touch new*/").prints("read")
		h.sh("-r link\xfe", "cat "+h.dir+"/link*/in*").prints("read")
		h.dir = h.path(odd)
		h.sh("-w .", "cat in* > out\xff").exits(0).expect(h.read("out\xff") == "read\n" && h.exists("result\xff"), "the files on the host")
	})
}

func TestASignalEndsAPosternThatCannotDeliverItsResult(t *testing.T) {
	h := newHost(t)
	cmd := h.command(runArgv("--json", []string{"head", "-c", "500000", "/dev/zero"})...)
	stdout, err := cmd.StdoutPipe()
	h.must(err)
	h.must(cmd.Start())
	_, err = stdout.Read(make([]byte, 1))
	h.must(err)
	h.must(cmd.Process.Signal(syscall.SIGTERM))
	if status := h.status(cmd, cmd.Wait()); status != 125 {
		t.Errorf("status %d", status)
	}
}
