//go:build integration

package server

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func curlHealth(socket string) []string {
	return []string{"curl", "-sS", "--unix-socket", socket, "http://postern/healthz"}
}

func TestOnlyTheServersUserIsAnswered(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		s := h.Server()
		h.Exec("stat", "-c%a", s.Socket).Prints("600")
		h.Exec(curlHealth(s.Socket)...).Prints(`{"status":"ok"}`)
		h.Must(os.Chmod(s.Socket, 0o666))
		stranger := uint32(harness.Someone)
		if h.User != nil {
			stranger = 0
		}
		conn, err := harness.DialAs(stranger, s.Socket)
		h.Must(err)
		defer conn.Close()
		fmt.Fprint(conn, "GET /healthz HTTP/1.0\r\n\r\n")
		answer, _ := io.ReadAll(conn) // the text says enough
		if !strings.Contains(string(answer), "403 Forbidden") || !strings.Contains(string(answer), "FORBIDDEN") {
			h.Errorf("want user %d refused, got %q", stranger, answer)
		}
	})
}

func TestNoSandboxCanCallTheServer(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		socket := h.Path("api.sock")
		s := h.ServerFrom(socket, h.Command(harness.Lab.Postern, "serve", "--socket", "api.sock"))
		h.Must(os.Chmod(socket, 0o666))
		writer := harness.Object{"write": []string{h.Dir}, "cwd": h.Dir}
		s.Sh(writer, "test ! -S api.sock; touch other").Exits(0)
		s.Sh(writer, "rm api.sock").Fails()
		s.Sh(harness.Object{"mount": []string{h.Dir + ":/mnt/there"}}, "test -e /mnt/there/other; test ! -S /mnt/there/api.sock").Exits(0)
		s.Sh(harness.Object{"read": []string{socket}}, "true").Refused("INVALID_VALUE")

		h.Run("-w .", curlHealth(socket)...).Exits(0).Says("FORBIDDEN", "in a sandbox")
		h.Exec(curlHealth(socket)...).Prints(`{"status":"ok"}`)
	})
}

func TestOnlyAStaleSocketIsReplaced(t *testing.T) {
	h := harness.New(t)
	first := h.Server()
	h.Postern("serve", "--socket", first.Socket).Exits(125).Says("already listens")
	first.Sh(nil, "true").Exits(0)
	h.Must(first.Cmd.Process.Kill())
	first.Wait()
	h.Exec("test", "-S", first.Socket).Exits(0)
	h.Must(os.Symlink(first.Socket, h.Path("link")))
	for _, name := range []string{h.Write("notes", "mine"), h.Path("link"), h.Dir} {
		h.Postern("serve", "--socket", name).Exits(125).Says("is not a socket")
	}
	h.Exec("cat", "notes").Prints("mine")
	h.ServerFrom(first.Socket, h.Command(harness.Lab.Postern, "serve", "--socket", first.Socket)).Sh(nil, "true").Exits(0)
}

func TestAServerThatCannotWorkDoesNotStart(t *testing.T) {
	h := harness.New(t)
	h.Postern("serve").Exits(2).Says("--socket is missing")
	h.Postern("serve", "--socket", strings.Repeat("x", 120)).Exits(2).Says("longer than")
	h.Postern("serve", "--socket", "none/s").Exits(125).Says("no such file")
	h.Postern("serve", "--socket", "s", "--ceiling", "none.yaml").Exits(125).Says("none.yaml")
	h.Postern("serve", "--socket", "s", "--ceiling", h.Write("bad.yaml", "colour: {}")).Exits(1).Says("colour")
	h.Postern("serve", "--socket", "s", "--max-calls", "0").Exits(2)
	h.Postern("serve", "--socket", "s", "--max-calls", "100000000").Exits(2).Says("ulimit -n")
	h.Exec("test", "!", "-e", "s").Exits(0)
}

func TestSIGTERMLetsCallsFinish(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		s := h.Server()
		fed := s.Stream(harness.Object{"stdinOpen": true}, "echo up; cat").Await("up")
		endless := s.Stream(nil, "echo up; exec sleep 60").Await("up")
		h.Must(s.Cmd.Process.Signal(syscall.SIGTERM))
		h.Eventually(func() error {
			if s.Do("GET", "/healthz", nil).Exit != http.StatusServiceUnavailable {
				return errors.New("the server still takes calls")
			}
			return nil
		})
		s.Do("POST", "/v1/runs", harness.Object{"args": []string{"true"}}).Exits(http.StatusServiceUnavailable).Says("BUSY")
		s.Do("POST", "/v1/runs/"+fed.ID+"/stdin?close=true", "more").Exits(http.StatusOK)
		fed.Result().Prints("up\nmore")
		h.Must(s.Cmd.Process.Signal(syscall.SIGTERM))
		endless.Result().Ends("stopped", 143)
		s.Wait().Exits(0).Expect(!h.Exists(s.Socket), "no socket")
	})
}

func TestAKilledServerLeavesNothingRunning(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		before := harness.Processes()
		s := h.Server()
		for range 3 {
			s.Stream(nil, "trap '' TERM; setsid sleep 60 & echo up; sleep 60").Await("up")
		}
		h.Must(s.Cmd.Process.Kill())
		s.Wait()
		h.Eventually(func() error {
			if left := slices.DeleteFunc(harness.Processes(), func(p string) bool { return slices.Contains(before, p) }); len(left) > 0 {
				return fmt.Errorf("still running: %v", left)
			}
			return nil
		})
	})
}

func TestSystemdCanPassTheSocket(t *testing.T) {
	h := harness.New(t)
	socket := h.Path("api.sock")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: socket})
	h.Must(err)
	defer listener.Close()
	file, err := listener.File()
	h.Must(err)
	defer file.Close()
	cmd := h.Command("sh", "-c", `LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" serve`, harness.Lab.Postern)
	cmd.ExtraFiles = []*os.File{file}
	s := h.ServerFrom(socket, cmd)
	s.Sh(harness.Object{"read": []string{h.Dir}}, "test ! -S "+socket+"; test ! -e /proc/self/fd/3").Exits(0)
	h.Must(cmd.Process.Signal(syscall.SIGTERM))
	s.Wait().Exits(0).Expect(h.Exists(socket), "systemd's socket to stay")

	// systemd looks for a bare name only in the system's folders.
	units := h.Checkout("packaging/systemd")
	h.Write("postern.socket", h.Read(units+"/postern.socket"))
	h.Write("postern.service", strings.Replace(h.Read(units+"/postern.service"), "ExecStart=postern", "ExecStart="+harness.Lab.Postern, 1))
	verified := h.Exec("systemd-analyze", "verify", "--man=no", "./postern.socket", "./postern.service").Exits(0)
	verified.Expect(!strings.Contains(verified.Err, "postern"), "no complaint")
}
