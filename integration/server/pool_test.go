//go:build integration

package server

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// pooled makes calls through the Go API, with a pool of one sandbox.
type pooled struct {
	*harness.Host
	pool   *runner.Pool
	caller *runner.Caller
}

func newPooled(t *testing.T, uid int) pooled {
	h := harness.New(t)
	h.Must(os.Chown(h.Dir, uid, uid))
	caller := &runner.Caller{Name: "someone", Home: "/home/someone", UID: uid, GID: uid, Dir: h.Dir, Umask: 0o027}
	p := pooled{h, runner.NewPool(1, caller), caller}
	h.Cleanup(p.pool.Close)
	return p
}

// eachPool covers both ways in which root starts a command: with a user namespace, and without.
func eachPool(t *testing.T, test func(p pooled)) {
	for _, uid := range []int{0, harness.Someone} {
		t.Run(fmt.Sprint("uid ", uid), func(t *testing.T) { test(newPooled(t, uid)) })
	}
}

func (p pooled) awaitReady() {
	p.Helper()
	p.Eventually(func() error {
		if stats := p.pool.Stats(); stats.Ready != 1 {
			return fmt.Errorf("the pool has %+v", stats)
		}
		return nil
	})
}

// call takes flags as NAME=VALUE, separated by commas.
func (p pooled) call(flags string, argv ...string) runner.Call {
	p.Helper()
	in := policy.Input{Dir: p.Dir}
	for flag := range strings.FieldsFuncSeq(flags, func(r rune) bool { return r == ',' }) {
		name, value, _ := strings.Cut(flag, "=")
		in.Flags = append(in.Flags, policy.Flag{Name: name, Value: value})
	}
	admitted, report := policy.Admit(in)
	if !report.Valid {
		p.Fatal(report.Errors)
	}
	return runner.Call{Args: argv, Policy: admitted, Caller: p.caller, Capture: true, Environ: []string{"TOKEN=a-long-secret-value"}}
}

// run waits for the pool to fill, and also returns whether the call got the sandbox.
func (p pooled) run(call runner.Call) (result runner.Result, prepared bool) {
	p.Helper()
	p.awaitReady()
	before := p.pool.Stats()
	call.Pool = p.pool
	result = runner.Run(p.Context(), call)
	after := p.pool.Stats()
	if after.Prepared+after.Cold != before.Prepared+before.Cold+1 {
		p.Errorf("the call was not counted once: %+v, then %+v, for %+v", before, after, result)
	}
	return result, after.Prepared > before.Prepared
}

// sh runs a script that has to get the prepared sandbox.
func (p pooled) sh(flags, script string) runner.Result {
	p.Helper()
	result, prepared := p.run(p.call(flags, "sh", "-c", script))
	if !prepared {
		p.Errorf("%q started cold: %+v", script, result)
	}
	return result
}

func (p pooled) prints(result runner.Result, want string) {
	p.Helper()
	if result.Stdout.Text != want {
		p.Errorf("want %q, got %+v", want, result)
	}
}

// describeSandbox prints each mount with its options, and the owner and mode of each file that is the sandbox's own.
const describeSandbox = `
	cut -d' ' -f5- /proc/self/mountinfo | sort
	cut -d' ' -f5 /proc/self/mountinfo | sort | xargs stat -c '%n %U:%G %A' 2>&1
	find / /tmp /run ~ -xdev -printf '%p %U:%G %M\n' 2>&1 | sort
	env | sort; id; umask; pwd; hostname; ulimit -a; ls /proc/self/fd
	grep -E '^(Cap|NoNewPrivs|Seccomp|Groups|Sig[BI]|Cpus_allowed:)' /proc/self/status; cat /proc/self/[ug]id_map
	cat /etc/resolv.conf /etc/hosts; tail -n1 /etc/passwd /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>&1
	for path in /new /etc/new new secret/new secret/shown/new repo/new repo/locked/new; do touch $path 2>&1 && rm $path; done
	mv repo moved 2>&1 && mv moved repo; cat key secret/key secret/shown/file 2>&1
	curl -s -o /dev/null -w '%{http_code}\n' https://web.example/; echo end`

var (
	// outOfSight matches the names of the mounts under /dev/pts, which are arbitrary.
	outOfSight = regexp.MustCompile(`/dev/pts/(late/)?\d+`)
	// perRun matches what is random in each run.
	perRun = regexp.MustCompile(`(?m)^(TOKEN|POSTERN_\w+)=.*`)
)

func TestAPreparedSandboxIsLikeAColdOne(t *testing.T) {
	eachPool(t, func(p pooled) {
		for _, name := range []string{"key", "secret/key", "secret/shown/file", "repo/locked/file"} {
			p.Write(name, name+"\n")
		}
		p.Exec("chown", "-R", strconv.Itoa(p.caller.UID), ".").Exits(0)
		for _, c := range []struct {
			flags    string
			prepared bool
		}{
			{"", true},
			{"write=.,allow=web.example,env=A=b", true},
			{"write=.,hide=key,hide=secret,read=secret/shown,read=repo/locked,hide=/etc/apt", true},
			{"read=key,memory=64M,pids=50", true},
			{"allow=GET https://web.example/**,secret=TOKEN@web.example", true},
			{"read=/etc", false},
			{"read=/var", false},
			{"scratch=8M", false},
			{"user=nobody", false},
			{"overlay=.", false},
			{"allow=localhost:8080", false},
		} {
			call := p.call(c.flags, "sh", "-c", describeSandbox)
			cold := runner.Run(p.Context(), call)
			result, prepared := p.run(call)
			if prepared != c.prepared || !strings.HasSuffix(cold.Stdout.Text, "end\n") {
				p.Errorf("%s: prepared is %v: %+v", c.flags, prepared, result)
			}
			want, got := account(cold), account(result)
			if !slices.Equal(want, got) {
				p.Errorf("%s: only cold:\n%s\nonly with the pool:\n%s", c.flags, lacking(got, want), lacking(want, got))
			}
		}
	})
}

func account(r runner.Result) []string {
	return sortedLines(fmt.Sprintln(r.Stdout.Text, r.Stderr.Text, r.Status, r.ExitCode, r.Errors, r.Warnings,
		len(r.Network.Allowed), len(r.Network.Denied)))
}

func sortedLines(text string) []string {
	return slices.Sorted(strings.Lines(perRun.ReplaceAllString(outOfSight.ReplaceAllString(text, "/dev/pts/N"), "$1")))
}

func lacking(in, from []string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(from), func(line string) bool { return slices.Contains(in, line) }), "")
}

func TestAPreparedSandboxHasTheCallsUmask(t *testing.T) {
	p := newPooled(t, 0)
	call, other := p.call("", "sh", "-c", "umask"), *p.caller
	other.Umask, call.Caller = 0o077, &other
	result, _ := p.run(call)
	p.prints(result, "0077\n")
}

func TestAPreparedSandboxHasTheCallsGroups(t *testing.T) {
	p := newPooled(t, harness.Someone)
	call, other := p.call("", "id", "-G"), *p.caller
	other.Groups, call.Caller = []int{77}, &other
	result, _ := p.run(call)
	p.prints(result, "4242 77\n")
}

func TestAPreparedSandboxReportsRefusedCalls(t *testing.T) {
	eachPool(t, func(p pooled) {
		const script = "unshare --user true"
		cold := runner.Run(p.Context(), p.call("", "sh", "-c", script))
		want, err := json.Marshal(cold.Warnings)
		got, _ := json.Marshal(p.sh("", script).Warnings)
		if err != nil || !bytes.Equal(got, want) || !bytes.Contains(got, []byte("unshare")) {
			p.Errorf("want %s, got %s (%v)", want, got, err)
		}
	})
}

func TestAPreparedSandboxConfinesTheProbe(t *testing.T) {
	eachPool(t, func(p pooled) {
		outside := p.ProbeOutside(harness.SystemTries...)
		p.Must(os.Remove(p.Path("report")))
		if result, prepared := p.run(p.call("write=.", p.Probe(harness.SystemTries...)...)); !prepared || result.ExitCode != 0 {
			p.Fatalf("prepared is %v: %+v", prepared, result)
		}
		p.ExpectConfined(outside)
	})
}

func TestNothingPassesBetweenPreparedSandboxes(t *testing.T) {
	eachPool(t, func(p pooled) {
		const look = `cat /tmp/left ~/left %s/left; echo "$A"; pgrep -c sleep; curl -sf -o /dev/null http://web.example/ && echo reached`
		script := fmt.Sprintf(look, p.Dir)
		leave := "for d in /tmp ~ .; do echo left >$d/left; done; sleep 600 & until pgrep sleep >/dev/null; do :; done; "
		p.prints(p.sh("write=.,allow=web.example,env=A=b", leave+script), "left\nleft\nleft\nb\n1\nreached\n")
		if left := harness.Processes(); slices.ContainsFunc(left, func(name string) bool { return strings.HasSuffix(name, " sleep") }) {
			p.Errorf("a process outlived the result: %v", left)
		}
		result := p.sh("", script)
		p.prints(result, "\n0\n")
		if len(result.Network.Allowed) > 0 || len(result.Network.Denied) == 0 {
			p.Errorf("want only a denial, got %+v", result.Network)
		}
	})
}

func TestAPreparedSandboxIsNeverStale(t *testing.T) {
	p := newPooled(t, 0)
	afterChange := func(change func(), flags, script string) runner.Result {
		p.awaitReady()
		change()
		result, _ := p.run(p.call(flags, "sh", "-c", script))
		return result
	}
	p.prints(afterChange(func() {
		p.Must(unix.Mount("test", "/usr/local/src", "tmpfs", 0, "")) // in the lab's own mount namespace
		p.Cleanup(func() { p.Must(unix.Unmount("/usr/local/src", unix.MNT_DETACH)) })
		p.Write("/usr/local/src/new", "mounted\n")
	}, "", "cat /usr/local/src/new"), "mounted\n")

	p.prints(afterChange(func() { p.SearchIn("search fresh.example") }, "", "grep search /etc/resolv.conf"), "search fresh.example\n")

	const address = "203.0.113.201"
	result := afterChange(func() {
		p.Exec("ip", "address", "add", address+"/32", "dev", "lo").Exits(0)
		p.Cleanup(func() { p.Exec("ip", "address", "del", address+"/32", "dev", "lo").Exits(0) })
	}, "allow=203.0.113.0/24:80", "curl -s http://"+address)
	if denied := result.Network.Denied; len(denied) != 1 || len(result.Network.Allowed) > 0 {
		p.Errorf("the host's new address is not guarded: %+v", result.Network)
	}
}

// waitingInits returns the pids of the sandboxes' first processes.
func waitingInits(h *harness.Host) (pids []int) {
	for _, process := range harness.Processes() {
		if path, found := strings.CutSuffix(process, " postern-init"); found {
			pid, err := strconv.Atoi(strings.TrimPrefix(path, "/proc/"))
			h.Must(err)
			pids = append(pids, pid)
		}
	}
	return pids
}

func TestAPreparedSandboxThatHasDiedIsNotUsed(t *testing.T) {
	p := newPooled(t, 0)
	p.awaitReady()
	pid := waitingInits(p.Host)[0]
	p.Must(unix.Kill(pid, unix.SIGKILL))
	_ = unix.Waitid(unix.P_PID, pid, nil, unix.WEXITED|unix.WNOWAIT, nil) // The pool may have reaped it.
	result, _ := p.run(p.call("", "echo", "ran"))
	p.prints(result, "ran\n")
	p.prints(p.sh("", "echo refilled"), "refilled\n")
}

func TestAClosedPoolLeavesNothing(t *testing.T) {
	h := harness.New(t)
	count := func() int {
		descriptors, err := os.ReadDir("/proc/self/fd")
		h.Must(err)
		return len(descriptors)
	}
	round := func() {
		p := newPooled(t, 0)
		p.Write("key", "")
		p.sh("write=.,hide=key,allow=web.example", "true")
		if result := p.sh("timeout=50ms", "sleep 600"); result.Status != runner.Timeout {
			t.Errorf("want a timeout, got %+v", result)
		}
		p.run(p.call("read=/etc", "true"))
		if result, _ := p.run(p.call("", "no-such-command")); result.ExitCode != 127 {
			t.Errorf("want 127, got %+v", result)
		}
		p.awaitReady()
		if listed := h.Postern("ps", "--json").Exits(0); strings.Contains(listed.Out, `"id"`) {
			t.Errorf("ps shows a prepared sandbox: %s", listed.Out)
		}
		p.pool.Close()
		call := p.call("", "echo", "cold")
		call.Pool = p.pool
		p.prints(runner.Run(t.Context(), call), "cold\n")
	}
	round() // The first opens what the process keeps.
	before := count()
	round()
	runs, err := os.ReadDir("/run/postern/runs")
	if after := count(); cmp.Or(len(runs), len(waitingInits(h)), max(after-before, 0)) != 0 || err != nil {
		t.Errorf("left are the runs %v (%v), the processes %v and %d descriptors", runs, err, waitingInits(h), after-before)
	}
}

// A child has a copy of every descriptor until its exec. One that is open for writing would keep the root writable.
func TestAddingFilesWorksWhileTheProgramForks(t *testing.T) {
	p := newPooled(t, 0)
	var done atomic.Bool
	var forking sync.WaitGroup
	defer forking.Wait()
	defer done.Store(true)
	for range 2 {
		forking.Go(func() {
			for !done.Load() {
				// With a new user namespace, the child waits for its ids before the exec.
				cmd := exec.Command("true")
				cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: []syscall.SysProcIDMap{{Size: 1}}}
				_ = cmd.Run()
			}
		})
	}
	for range 40 {
		result, _ := p.run(p.call("allow=GET https://web.example/**", "echo", "ran"))
		p.prints(result, "ran\n")
	}
}
