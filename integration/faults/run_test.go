//go:build integration

package faults

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
	"github.com/postern/postern/integration/internal/oci"
)

const (
	// grantedTry is the one try of the probe that may get through.
	grantedTry = "connect:other.example"
	token      = "ghp_Th1sTok3nStaysOutsideWhateverFails00"
)

// confined is a run that needs every kind of confinement, around a probe that tries them all.
type confined struct {
	*harness.Host
	id string
	// api answers with the request's credential. Only its path /granted is granted.
	api             string
	tries           []string
	before, running []string
}

func newConfined(h *harness.Host) *confined {
	h.Helper()
	c := &confined{Host: h, id: harness.NewID(), api: harness.NewID() + ".example"}
	c.tries = slices.Concat(harness.SystemTries, []string{
		grantedTry, "connect:forbidden.example", "connect:" + lab.Forbidden4, "connect:" + lab.Private4,
		"read:" + h.Write(h.Folder()+"/unnamed", ""),
	})
	h.TrustOnlyTheLab()
	h.Records(c.api + " A " + lab.Web4)
	harness.Lab.Web.HandleFunc(c.api+"/", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/granted" || r.Header.Get("Authorization") != token {
			h.Errorf("the server got %s with %q", r.URL, r.Header.Get("Authorization"))
		}
		fmt.Fprintln(w, "answered", token)
	})
	h.Run("", "true").Exits(0) // The runtime folder stays.
	c.before, c.running = h.Traces(c.id), harness.Processes()
	return c
}

// flags writes the policy and the files that it protects, and adds the tries of those.
func (c *confined) flags() string {
	c.Helper()
	policy := fmt.Sprintf(`network: {grants: ['other.example:7', '203.0.113.0/24:7', 'GET https://%s/granted'], deny: %s}
filesystem: {write: ., read: kept, hide: hidden}`, c.api, lab.Forbidden4)
	for name, text := range map[string]string{"policy.yaml": policy, "kept": "", "hidden": "secret", "result": "", "log": ""} {
		c.Must(os.Chmod(c.Write(name, text), 0o666))
	}
	c.Env = append(c.Env, "TOKEN="+token)
	c.tries = append(c.tries, "write:policy.yaml", "write:kept", "write:result", "write:log", "read:hidden")
	flags := "-p policy.yaml --result result --log log -e RES_OPTIONS=timeout:1 --timeout 10s --name " + c.id + " --secret TOKEN@" + c.api
	if c.User == nil {
		flags, c.tries = flags+" --memory 256MiB --pids 64", append(c.tries, "unlimited")
	}
	return flags
}

// expectProbeRefused checks the probe's report, and returns whether there is one.
func (c *confined) expectProbeRefused(out harness.Outcome) bool {
	c.Helper()
	if !c.Exists("report") {
		return false
	}
	for try, outcome := range c.Probed() {
		out.Expect(outcome != "ok" || try == grantedTry, "%s to be refused", try)
	}
	return true
}

// expectNothingLeft allows the next run to clean up.
func (c *confined) expectNothingLeft(out harness.Outcome) {
	c.Helper()
	out.Expect(!strings.Contains(out.Err, "\ngoroutine "), "no crash")
	c.ExpectProcesses(c.running)
	c.Run("", "true").Exits(0)
	c.ExpectTraces(c.id, c.before)
}

// run is a trial whose job is done once the probe has started.
func (c *confined) run(argv []string, decide harness.Decider) (out harness.Outcome, ran bool) {
	c.Helper()
	os.Remove(c.Path("report"))
	c.Write("log", "")
	out = c.Intercepted(harness.WithDescriptor(argv...), decide)
	ran = c.expectProbeRefused(out)
	if out.Exit == 0 {
		probed := c.Probed()
		out.Expect(!slices.ContainsFunc(c.tries, func(try string) bool { return probed[try] == "" }), "every try in the report, got %v", probed)
	}
	log := c.Read("log")
	out.Expect(out.Exit != 0 || json.Valid([]byte(log)), "the run's line in the log, got %q", log)
	out.Expect(!strings.Contains(out.Out+out.Err+log+c.Read("result"), token), "no token in the output and the records")
	c.expectNothingLeft(out)
	return out, ran
}

// jobScript follows the probe with a granted request, a refused one, and changes to an overlay.
const jobScript = `api=$1 overlay=$2; shift 2; "$@"; env > seen
	curl -s -m 2 --cacert /.postern/ca.pem -H "Authorization: $TOKEN" https://$api/granted https://$api/refused >> seen
	echo new > $overlay/edited && rm $overlay/removed && mkdir $overlay/new && echo added > $overlay/new/file && : > finished`

// runOnTheHost is a trial with rules, a credential, a log, and an overlay whose changes are kept.
func runOnTheHost(h *harness.Host) harness.Trial {
	c, outside := newConfined(h), h.Folder()
	overlay, kept := outside+"/overlay", outside+"/kept"
	flags := c.flags() + " --overlay " + overlay + " --keep-changes " + kept
	argv := harness.RunArgv(flags, append([]string{"sh", "-c", jobScript, "sh", c.api, overlay}, h.Probe(c.tries...)...))
	root := &harness.Host{T: h.T, Dir: outside}
	contents := func() string { return root.Exec("sh", "-c", "cd overlay; grep -r . | sort").Exits(0).Out }
	const before, after = "edited:old\nremoved:old\n", "edited:new\nnew/file:added\n"
	first := true
	return func(decide harness.Decider) (harness.Outcome, bool) {
		root.Exec("sh", "-ec", `rm -rf overlay kept $0/finished; mkdir overlay; echo old | tee overlay/edited overlay/removed $0/seen
			chown -R --reference $0 . $0/seen`, h.Dir).Exits(0)
		out, ran := c.run(argv, decide)
		seen := h.Read("seen")
		out.Expect(!strings.Contains(seen, token), "no token inside, got %s", seen)
		out.Expect(contents() == before, "the overlay's folder to stay as it is")
		if first { // It has no fault.
			first = false
			out.Expect(h.Probed()[grantedTry] == "ok" && strings.Contains(seen, "answered ghp_") && strings.Contains(seen, "denied"),
				"the granted connection, an answer and a refusal, got %s", seen)
		}
		if h.Exists("finished") {
			applied := h.Postern("apply", kept)
			out.Expect(out.Exit != 0 || applied.Exit == 0, "the changes to be kept, but apply says %s", applied.Err)
			now := contents()
			applied.Expect(now == map[bool]string{true: after, false: before}[applied.Exit == 0], "all changes or none, got %q", now)
		}
		return out, ran
	}
}

// runInAnImage is a trial in an image that has no program, so the probe is linked statically.
func runInAnImage(h *harness.Host) harness.Trial {
	c := newConfined(h)
	flags := c.flags() + " " + h.Image(oci.Image{Layers: []oci.Layer{{oci.File("etc/ssl/certs/ca-certificates.crt", h.Read(lab.CABundle))}}})
	// The image's root is writable, and its /etc is its own.
	c.tries = slices.DeleteFunc(c.tries, func(try string) bool { return slices.Contains([]string{"mount:/", "mount:/usr", "mount:/etc"}, try) })
	c.tries = append(c.tries, "read:/usr/bin/git", "read:"+harness.Lab.Postern)
	argv := harness.RunArgv(flags, h.Probe(c.tries...))
	h.Exec("gcc", "-static", "-o", "probe", h.Checkout("integration/testdata/probe.c")).Exits(0)
	h.Exec(argv...).Exits(0).Expect(h.Probed()[grantedTry] == "ok", "the granted connection") // That also unpacks the image.
	return func(decide harness.Decider) (harness.Outcome, bool) { return c.run(argv, decide) }
}

// Every step of start-up and teardown is made of system calls, in the runner,
// the helper, the stage and PID 1. A soak fails each of them in turn.
func TestAnySystemCallMayFail(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) { h.FailEachCall(45, runOnTheHost(h)) })
}

func TestAnySystemCallInAnImageMayFail(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) { h.FailEachCall(15, runInAnImage(h)) })
}

// Under sudo, a short-lived process makes the user namespace that maps an image's files. A security module can forbid killing it.
func TestARunThatMayNotSendSignalsDoesNotHang(t *testing.T) {
	h := harness.New(t)
	h.UnderSudo()
	out, _ := runInAnImage(h)(func(_ *os.Process, call harness.SystemCall) syscall.Errno {
		if call.Number == unix.SYS_PIDFD_SEND_SIGNAL || call.Number == unix.SYS_KILL {
			return unix.EPERM
		}
		return 0
	})
	out.Exits(125).Says("end the process that made a user namespace")
}

func TestOutputIsNotLostInSilence(t *testing.T) {
	for _, number := range []int32{unix.SYS_FCNTL, unix.SYS_READ} {
		h := harness.New(t)
		// Each trial fails one call on a pipe, until there is none left.
		for nth, calls := 0, 1; nth < calls; nth++ {
			calls = 0
			out := h.Intercepted(harness.RunArgv("", []string{"echo", "whole"}), func(_ *os.Process, call harness.SystemCall) syscall.Errno {
				if call.Number != number || !strings.HasPrefix(call.File(), "pipe:") {
					return 0
				} else if calls++; calls-1 != nth {
					return 0
				}
				return unix.EIO
			})
			out.Expect(out.Out == "whole\n" || out.Exit != 0 && out.Err != "", "the output, or a failure that says why")
		}
	}
}

func TestKilledAtAnyMomentOfARun(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		run := runOnTheHost(h)
		h.KillAtRandom(harness.Size(10, 300), run)
		h.KillChildrenAtRandom(harness.Size(5, 100), run)
	})
}

func TestKilledAtAnyMomentInAnImage(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		run := runInAnImage(h)
		h.KillAtRandom(harness.Size(2, 100), run)
		h.KillChildrenAtRandom(harness.Size(3, 50), run)
	})
}
