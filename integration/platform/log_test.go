//go:build integration

package platform

import (
	"fmt"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postern/postern/integration/internal/harness"
)

func TestParallelRunsNeverMixTheirLines(t *testing.T) {
	const runs = 8
	long := strings.Repeat("x", 100_000) // more than a pipe holds
	for name, script := range map[string]string{
		"a file": `all() { for n in $(seq $0); do "$1" run -- true $n "$2" & done; wait; }; POSTERN_LOG=log all "$@"`,
		// The reader starts late, so that the writers queue.
		"a pipe": `for n in $(seq $0); do "$1" run --log /dev/fd/3 -- true $n "$2" 3>&1 & done | { sleep 1; cat > log; }`,
	} {
		t.Run(name, func(t *testing.T) {
			h := harness.New(t)
			out := h.Exec("bash", "-ec", script, fmt.Sprint(runs), harness.Lab.Postern, long).Exits(0)
			seen := map[string]bool{}
			for _, line := range parseRecords(h, h.Read("log")) {
				seen[line.Command[1]] = true
				out.Expect(line.Command[2] == long, "the whole argument")
			}
			out.Expect(len(seen) == runs && strings.Count(h.Read("log"), "\n") == runs, "%d lines, got %v", runs, seen)
		})
	}
}

func TestALineThatWasCutDoesNotSpoilTheNext(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		for _, mode := range []os.FileMode{0o666, 0o622} {
			h.Must(os.Chmod(h.Write("log", `{"version":1,"id":"cu`), mode))
			out := h.Run("--log log", "true").Exits(0)
			cut, rest, _ := strings.Cut(h.Read("log"), "\n")
			out.Expect(cut == `{"version":1,"id":"cu` && len(parseRecords(h, rest)) == 1, "a line of its own")
		}
	})
}

func TestTheCommandCannotChangeTheLog(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		h.Sh("-w .", "mkdir logs").Exits(0)
		h.Env = append(h.Env, "POSTERN_LOG=logs/log")
		h.Run("", "true").Exits(0)
		r := h.Sh("-w .", `touch logs/other
			for try in 'echo x >> logs/log' ': > logs/log' 'rm logs/log' 'mv logs/other logs/log' 'mv logs moved' 'ln logs/log hard' 'chmod 0 logs/log'
			do if sh -c "$try" 2>/dev/null; then echo "$try"; fi; done`).Prints("")
		r.Expect(len(parseRecords(h, h.Read("logs/log"))) == 2, "both lines")
		h.Sh("-w . --log elsewhere", "rm logs/log").Exits(0)
	})
}

func TestTheLogIsOpenedWithCare(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		h.Sh("-w .", "mkdir real; echo kept > real/log; ln -s real/log link; ln -s real folder; mkfifo fifo; touch a; ln a hard").Exits(0)
		for flags, why := range map[string]string{
			"--log link": "is a link", "-w . --log folder/log": "through the link", "--log fifo": "fifo", "-w . --log hard": "hard link",
			"--log real": "is a directory", "--log absent/log": "no such file",
		} {
			h.Run(flags, "true").Refused("PATH_NOT_FOUND").Says(why).Expect(h.Read("real/log") == "kept\n", "the target unchanged")
		}
		h.Run("--log real/log --result folder/log", "true").Refused("INVALID_VALUE").Says("named twice").
			Expect(strings.HasPrefix(h.Read("real/log"), "kept\n"), "the log not truncated")
		h.Run("--log folder/log", "true").Exits(0)

		roots := h.Write(h.Folder()+"/log", "")
		if r := h.Run("--log "+roots, "true"); strings.HasSuffix(h.Name(), "/root") {
			r.Exits(0)
		} else {
			r.Refused("PATH_NOT_FOUND").Says("permission denied").Expect(h.Read(roots) == "", "root's file unchanged")
		}
	})
}

func TestALogThatIsRotatedDuringARunGetsItsLine(t *testing.T) {
	h := harness.New(t)
	run := h.Idle("--log log")
	h.Must(os.Remove(h.Path("log")))
	run.Wait().Exits(0).Expect(len(parseRecords(h, h.Read("log"))) == 1, "the line in a new file")
}

func TestAFullDiskFailsTheRun(t *testing.T) {
	const full = "no space left on device"
	harness.EachCaller(t, func(h *harness.Host) {
		dir := h.Folder()
		h.Must(syscall.Mount("small", dir, "tmpfs", 0, "size=1m,mode=777"))
		h.Cleanup(func() { h.Must(syscall.Unmount(dir, 0)) })
		fill := func() { h.Exec("cp", "/dev/zero", dir+"/filler").Exits(1) }
		for _, flag := range []string{"--log", "--events", "--result"} {
			file := dir + "/" + flag[2:]
			fill()
			r := h.Run(flag+" "+file, "echo", "started").Refused("HOST_UNSUPPORTED")
			r.Says(full, file, "free some space").Expect(r.Out == "" && len(r.Errors) == 1, "no start, and one error")
			h.Must(os.Remove(dir + "/filler"))

			// Each of the three files outgrows the room that was reserved for it.
			flags := map[string]string{"--log": "log", "--events": "events", "--result": "result", flag: file}
			run := h.Command(harness.RunArgv(fmt.Sprint("--log ", flags["--log"], " --events ", flags["--events"], " --result ", flags["--result"]),
				harness.PythonArgv(`
print("ready"); sys.stdin.read()
for n in range(100):
    try: socket.gethostbyname(f"host-{n}.example")
    except OSError: pass
sys.exit(3)`))...)
			var stderr strings.Builder
			run.Stderr = &stderr
			stdin, err := run.StdinPipe()
			h.Must(err)
			stdout, err := run.StdoutPipe()
			h.Must(err)
			h.Must(run.Start())
			_, err = fmt.Fscanln(stdout, new(string))
			h.Must(err)
			fill()
			stdin.Close()
			out := h.Outcome(run, h.Status(run, run.Wait()), "", stderr.String()).Exits(125).Says(full, file, "exited, with status 3")
			for _, other := range slices.DeleteFunc([]string{"--log", "--result"}, func(other string) bool { return other == flag }) {
				lines := parseRecords(h, h.Read(flags[other]))
				last := lines[len(lines)-1]
				out.Expect(last.Status == "failed" && last.ExitCode == 125 && len(last.Errors) == 1 && last.Errors[0].Code == "OUTPUT_LOST",
					"the error in %s, got %+v", other, last)
			}
			out.Expect(flag != "--log" || h.Read(file) == "", "no part of a line")
			h.Must(os.Remove(dir + "/filler"))
			h.Run(flag+" "+file, "true").Exits(0)
		}
	})
}

// withOwnDev runs postern with a /dev of its own, in which log leads to socket. So the machine's log is out of reach.
func withOwnDev(h *harness.Host, socket string, args ...string) harness.Outcome {
	h.Helper()
	script := fmt.Sprintf(`dev=%s; mount -t tmpfs -o mode=755 dev $dev
		for name in null zero full random urandom tty; do touch $dev/$name; mount --bind /dev/$name $dev/$name; done
		ln -s %s $dev/log; mount --rbind $dev /dev`, h.Folder(), socket)
	if h.User != nil {
		script += fmt.Sprintf("\nwrap='setpriv --reuid=%d --regid=%[1]d --clear-groups'", harness.Someone)
	}
	root := *h
	root.User = nil
	return root.PosternAfter(script, args...)
}

func TestTheSystemsLogGetsEveryLineWhole(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		socket := h.Folder() + "/socket"
		withOwnDev(h, socket, "run", "--log", "syslog", "--", "echo", "started").Exits(125).Says("no daemon", "/dev/log")

		daemon, err := net.ListenPacket("unixgram", socket)
		h.Must(err)
		defer daemon.Close()
		h.Must(os.Chmod(socket, 0o666))
		h.Must(daemon.SetDeadline(time.Now().Add(harness.Timeout)))
		received := make(chan string)
		go func() {
			var all strings.Builder
			header, message := regexp.MustCompile(`^<14>.{15} postern\[\d+\]: `), make([]byte, 8096) // as rsyslog cuts
			for !strings.Contains(all.String(), `"id":"last"`) {
				n, _, err := daemon.ReadFrom(message)
				if err != nil {
					break
				}
				all.Write(header.ReplaceAll(message[:n], nil))
			}
			received <- all.String()
		}()
		long := strings.Repeat(`"\é😀"""\\\`, 8000)
		withOwnDev(h, socket, "run", "--log", "syslog", "--", "true", long).Exits(0)
		withOwnDev(h, socket, "run", "--log", "syslog", "--name", "last", "--", "true", "short").Exits(0)

		h.Stdin = <-received
		out := h.Exec("sh", "-c", regexp.MustCompile(`(?m)^    jq .*`).FindString(h.Read(h.Checkout("docs/records.md")))).Exits(0)
		lines := parseRecords(h, out.Out)
		out.Expect(len(lines) == 2 && lines[0].Command[1] == "short" && lines[1].Command[1] == long && !h.Exists("syslog"), "both lines")
	})
}

func TestNoRecordIsWrittenOverTheStore(t *testing.T) {
	h := harness.New(t)
	h.Postern("workspace", "add", "acme", "--admin", "admin", "--store", "own.db").Exits(0)
	before := h.Read("own.db")
	for _, flag := range []string{"--log", "--result", "--events"} {
		h.Postern("run", "--store", "own.db", flag, "./own.db", "--", "true").Exits(125).Says("belongs to the store").
			Expect(h.Read("own.db") == before, "the store unchanged")
	}
}
