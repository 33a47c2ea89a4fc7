//go:build integration

package sandbox

import (
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestShortLinesOfParallelRunsStayWhole(t *testing.T) {
	// The reader starts late, so that the writers queue up on a full pipe.
	const script = `
for n in 1 2 3 4; do "$0" run -- awk -v n=$n 'BEGIN { for (i = 0; i < 20000; i++) { printf "%d%046d\n", n, 0; fflush() } }' & done |
	{ sleep 0.5; sort | uniq -c | awk '{print $1, length($2)}'; }`
	harness.New(t).Exec("sh", "-c", script, harness.Lab.Postern).Prints(strings.Repeat("20000 47\n", 4))
}

func TestAFailedReadOfStdinIsReported(t *testing.T) {
	h := harness.New(t)
	h.Write("file", "text")
	from := func(redirection string) harness.Result {
		out := h.Exec("sh", "-c", `"$0" run --json -- cat `+redirection, harness.Lab.Postern).Exits(0)
		return harness.ParseResult(out, out.Out)
	}
	whole := from("<file")
	whole.Expect(whole.Stdout.Text == "text" && len(whole.Warnings) == 0, "the text, and no warning")
	from("<.").Warns("INPUT_LOST", "is a directory")
	from("0>>file").Warns("INPUT_LOST", "bad file descriptor")
}

func TestQuietLeavesStderrToTheCommand(t *testing.T) {
	h := harness.New(t)
	const noisy = "--allow web.example:53 --env UNSET --timeout 1s --fail-on-denial"
	for _, script := range []string{"curl -s other.example; echo mine >&2", "echo mine >&2; sleep 600"} {
		out := h.Exec(harness.RunArgv(noisy, []string{"sh", "-c", script})...).Says("opens nothing", "UNSET")
		quiet := h.Exec(harness.RunArgv("-q --result result "+noisy, []string{"sh", "-c", script})...).Exits(out.Exit)
		quiet.Expect(quiet.Err == "mine\n", "only the command's stderr")
		harness.ParseResult(quiet, h.Read("result")).Warns("NOT_ENFORCED", "opens nothing").Warns("UNSET_VARIABLE", "UNSET")
	}
	h.Postern("run", "-q", "--learn", "--", "true").Exits(0).Says("NOT ENFORCING")
	h.Postern("run", "-q", "--", "no-such-command").Exits(127).Says("not found")
}

func TestJSONTakesLittleMoreMemoryThanItKeeps(t *testing.T) {
	const kept = 12 << 20
	h := harness.New(t)
	peak := func(script string) (harness.Result, int64) {
		var stdout strings.Builder
		cmd := h.Command(harness.RunArgv(fmt.Sprint("--json --max-output ", kept), []string{"sh", "-c", script})...)
		cmd.Stdout = &stdout
		// The child's peak starts at that of the process which it is executed from.
		cmd.Path, cmd.Args = "/usr/bin/python3", append(harness.PythonArgv(`
import resource, subprocess
subprocess.run(sys.argv[1:])
open("peak", "w").write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))`), cmd.Args...)
		status := h.Status(cmd, cmd.Run())
		var kiB int64
		_, err := fmt.Sscan(h.Read("peak"), &kiB)
		h.Must(err)
		return harness.ParseResult(h.Outcome(cmd, status, "", ""), stdout.String()), kiB << 10
	}
	_, idle := peak("true")
	for name, unit := range map[string]string{"text": `é<b>`, "escapes": `\001\177`, "not UTF-8": `\377`} {
		r, used := peak(fmt.Sprintf(`yes "$(printf '%s')" | head -c %d`, unit, 2*kept))
		h.Logf("%s: %.1f times the kept output", name, float64(used-idle)/kept)
		r.Expect(used-idle <= 5*kept, "%s to take at most five times %d bytes, not %d", name, kept, used-idle)
		exact, err := base64.StdEncoding.DecodeString(r.Stdout.Base64)
		h.Must(err)
		if name != "not UTF-8" {
			exact = []byte(r.Stdout.Text)
		}
		r.Expect(len(exact) > kept && r.Stdout.Text == strings.ToValidUTF8(string(exact), "\uFFFD") && r.Stdout.Truncated,
			"the whole of %s", name)
	}
}

func TestPathsNeedNotBeUTF8(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		const odd = "caf\xe9"
		h.Write(odd+"/in\xff", "read\n")
		h.Write(odd+"/secret\xff", "hidden\n")
		h.Write(odd+"/policy\xff.yaml", "filesystem: {write: .}")
		h.Must(os.Symlink(odd, h.Path("link\xfe")))
		h.Must(os.Chmod(h.Path(odd), 0o777))
		flags := "-p " + odd + "/policy\xff.yaml --hide " + odd + "/secret\xff -w " + odd + "/new\xfd -C " + odd +
			" --result " + odd + "/result\xff"
		h.Sh(flags, "cat in*; ! cat secret* 2>/dev/null || exit 9; touch new*/").Prints("read")
		h.Sh("-r link\xfe", "cat "+h.Dir+"/link*/in*").Prints("read")
		h.Dir = h.Path(odd)
		h.Sh("-w .", "cat in* > out\xff").Exits(0).Expect(h.Read("out\xff") == "read\n" && h.Exists("result\xff"), "the files on the host")
	})
}

func TestASignalEndsAPosternThatCannotDeliverItsResult(t *testing.T) {
	h := harness.New(t)
	cmd := h.Command(harness.RunArgv("--json", []string{"head", "-c", "500000", "/dev/zero"})...)
	stdout, err := cmd.StdoutPipe()
	h.Must(err)
	h.Must(cmd.Start())
	_, err = stdout.Read(make([]byte, 1))
	h.Must(err)
	h.Must(cmd.Process.Signal(syscall.SIGTERM))
	if status := h.Status(cmd, cmd.Wait()); status != 125 {
		t.Errorf("status %d", status)
	}
}

func TestAShortSecretGetsAWarning(t *testing.T) {
	h := harness.New(t)
	h.Env = []string{"SHORT=may", "LONG=12345678"}
	r := h.Run("--secret SHORT --secret LONG", "true").Warns("SHORT_SECRET", "the secret SHORT has fewer than 8 bytes")
	r.Expect(len(r.Warnings) == 1 && len(r.SecretsSeen) == 0, "one warning, in which nothing is masked")
	h.Postern("run", "--secret", "SHORT", "--", "echo", "dismayed").Prints("dis[masked:SHORT]ed").Says("masking may corrupt")
}
