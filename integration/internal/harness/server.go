package harness

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Object is a JSON object in a request.
type Object = map[string]any

// Server is a running `postern serve`, with a client that connects as the server's user.
type Server struct {
	H      *Host
	Socket string
	Cmd    *exec.Cmd
	Client *http.Client
	// Log is the file that has the server's output.
	Log string

	user *syscall.Credential
}

// Server starts `postern serve` with more arguments. It gets SIGTERM when the test ends, and must then exit with 0.
func (h *Host) Server(args ...string) *Server {
	h.Helper()
	return h.ServerFrom(h.serveCommand(args))
}

// InterceptedServer is Server with each system call passed to decide, as in [Host.Intercept].
func (h *Host) InterceptedServer(decide Decider, args ...string) (s *Server, wait func()) {
	h.Helper()
	socket, cmd := h.serveCommand(args)
	s = h.startServer(socket, cmd, func() {
		wait = h.Intercept(cmd, func(call SystemCall) syscall.Errno { return decide(cmd.Process, call) })
	})
	return s, wait
}

// serveCommand has no time limit, as a server lasts as long as its test. Each request has one, and so has Wait.
func (h *Host) serveCommand(args []string) (socket string, cmd *exec.Cmd) {
	h.Helper()
	dir := h.Folder()
	if h.User != nil {
		h.Must(os.Chown(dir, int(h.User.Uid), int(h.User.Gid)))
	}
	socket = dir + "/api.sock"
	return socket, h.commandUntil(context.Background(), slices.Concat([]string{Lab.Postern, "serve", "--socket", socket}, args))
}

// ServerFrom starts cmd, and waits until it answers at socket.
func (h *Host) ServerFrom(socket string, cmd *exec.Cmd) *Server {
	h.Helper()
	return h.startServer(socket, cmd, func() { h.Must(cmd.Start()) })
}

func (h *Host) startServer(socket string, cmd *exec.Cmd, start func()) *Server {
	h.Helper()
	s := &Server{H: h, Socket: socket, Cmd: cmd, Log: h.Folder() + "/log", user: h.User}
	dial := func(context.Context, string, string) (net.Conn, error) { return s.Dial() }
	s.Client = &http.Client{Timeout: Timeout, Transport: &http.Transport{DialContext: dial}}
	log, err := os.Create(s.Log)
	h.Must(err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	start()
	h.Cleanup(func() {
		if cmd.ProcessState == nil {
			h.Must(cmd.Process.Signal(syscall.SIGTERM))
			s.Wait().Exits(0)
		}
	})
	h.Eventually(func() error {
		if text := h.Read(s.Log); !strings.Contains(text, "listening") {
			return fmt.Errorf("the server has not started: %s", text)
		}
		return nil
	})
	return s
}

// Wait waits for the server to exit.
func (s *Server) Wait() Outcome {
	s.H.Helper()
	s.Client.CloseIdleConnections()
	defer time.AfterFunc(Timeout, func() { _ = s.Cmd.Cancel() }).Stop() // That fails the test.
	return s.H.Outcome(s.Cmd, s.H.Status(s.Cmd, s.Cmd.Wait()), "", s.H.Read(s.Log))
}

// Dial connects as the server's user.
func (s *Server) Dial() (net.Conn, error) {
	if s.user == nil {
		return net.Dial("unix", s.Socket)
	}
	return DialAs(s.user.Uid, s.Socket)
}

// DialAs connects to a Unix socket with another effective user id.
func DialAs(uid uint32, socket string) (net.Conn, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// The raw call changes only this thread.
	const keep = ^uintptr(0)
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, keep, uintptr(uid), keep); errno != 0 {
		return nil, errno
	}
	defer unix.RawSyscall(unix.SYS_SETRESUID, keep, 0, keep) //nolint:errcheck // the real id is still root
	return net.Dial("unix", socket)
}

// Answer is a whole HTTP answer. As an Outcome, its status is Exit and its body is Out.
type Answer struct {
	Outcome
	Header http.Header
}

// Into checks for status 200, and decodes the body.
func (a Answer) Into(value any) {
	a.T.Helper()
	a.Exits(http.StatusOK)
	a.Expect(json.Unmarshal([]byte(a.Out), value) == nil, "JSON that fits %T", value)
}

// send takes a body that is nil, a string to send as it is, or a value to send as JSON.
func (s *Server) send(method, path, accept string, body any) *http.Response {
	s.H.Helper()
	var data []byte
	if text, ok := body.(string); ok {
		data = []byte(text)
	} else if body != nil {
		var err error
		data, err = json.Marshal(body)
		s.H.Must(err)
	}
	request, err := http.NewRequest(method, "http://postern"+path, bytes.NewReader(data))
	s.H.Must(err)
	request.Header.Set("Accept", accept)
	response, err := s.Client.Do(request)
	s.H.Must(err)
	return response
}

// Do makes a request. The body is nil, a string to send as it is, or a value to send as JSON.
func (s *Server) Do(method, path string, body any) Answer {
	s.H.Helper()
	response := s.send(method, path, "application/json", body)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	s.H.Must(err)
	argv := []string{method, path, fmt.Sprintf("%.500s", fmt.Sprint(body))}
	return Answer{Outcome{s.H.T, argv, response.StatusCode, string(text), ""}, response.Header}
}

// Run posts a call, and returns its result as [Host.Run] does.
func (s *Server) Run(request Object) Result {
	s.H.Helper()
	answer := s.Do("POST", "/v1/runs", request)
	answer.Exits(http.StatusOK)
	return servedResult(answer.Outcome)
}

func servedResult(out Outcome) Result {
	out.T.Helper()
	var exit struct{ ExitCode int }
	out.Expect(json.Unmarshal([]byte(out.Out), &exit) == nil, "a result")
	out.Exit = exit.ExitCode
	r := ParseResult(out, out.Out)
	r.Out, r.Err = r.Stdout.Text, r.Stderr.Text
	for _, p := range r.Errors {
		r.Err += fmt.Sprintln(p.Code, p.Message, p.Hint)
	}
	return r
}

// Sh runs a shell script, which stops at the first failure. fields may be nil.
func (s *Server) Sh(fields Object, script string) Result {
	s.H.Helper()
	return s.Run(withScript(fields, script))
}

func withScript(fields Object, script string) Object {
	request := Object{"args": []string{"sh", "-ec", script}}
	for name, value := range fields {
		request[name] = value
	}
	return request
}

// Metric returns the value of one line of /metrics, or 0 if there is none.
func (s *Server) Metric(name string) float64 {
	s.H.Helper()
	for line := range strings.Lines(s.Do("GET", "/metrics", nil).Exits(http.StatusOK).Out) {
		if text, ok := strings.CutPrefix(strings.TrimSpace(line), name+" "); ok {
			value, err := strconv.ParseFloat(text, 64)
			s.H.Must(err)
			return value
		}
	}
	return 0
}

// AwaitMetric waits until a line of /metrics has this value.
func (s *Server) AwaitMetric(name string, want float64) {
	s.H.Helper()
	s.H.Eventually(func() error {
		if got := s.Metric(name); got != want {
			return fmt.Errorf("%s is %v, not %v", name, got, want)
		}
		return nil
	})
}

// Streamed is a call whose lines are still arriving.
type Streamed struct {
	ID string
	// Types has the type of each line so far, and Output the bytes of each stream.
	Types  []string
	Output map[string]string

	h     *Host
	body  io.Closer
	lines *bufio.Reader
}

// Stream starts a shell script as a streamed call. fields may be nil.
func (s *Server) Stream(fields Object, script string) *Streamed {
	s.H.Helper()
	response := s.send("POST", "/v1/runs", "application/x-ndjson", withScript(fields, script)) //nolint:bodyclose // HangUp does
	c := &Streamed{ID: response.Header.Get("Postern-Run"), Output: map[string]string{}, h: s.H, body: response.Body, lines: bufio.NewReader(response.Body)}
	s.H.Cleanup(c.HangUp)
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(response.Body)
		s.H.Fatalf("want a stream, got %s: %s", response.Status, text)
	}
	return c
}

// HangUp closes the connection.
func (c *Streamed) HangUp() { c.body.Close() }

func (c *Streamed) next() (kind, text string) {
	c.h.Helper()
	text, err := c.lines.ReadString('\n')
	c.h.Must(err)
	var line struct {
		Type, Stream, Text string
		Base64             []byte
	}
	c.h.Must(json.Unmarshal([]byte(text), &line))
	c.Types = append(c.Types, line.Type)
	c.Output[line.Stream] += line.Text + string(line.Base64)
	return line.Type, text
}

// Await reads until stdout has text.
func (c *Streamed) Await(text string) *Streamed {
	c.h.Helper()
	for !strings.Contains(c.Output["stdout"], text) {
		if kind, line := c.next(); kind == "result" {
			c.h.Fatalf("want %q, got %q and %s", text, c.Output, line)
		}
	}
	return c
}

// Result reads to the end. Its Out and Err are the streamed output.
func (c *Streamed) Result() Result {
	c.h.Helper()
	for {
		if kind, line := c.next(); kind == "result" {
			rest, err := io.ReadAll(c.lines)
			c.h.Must(err)
			r := servedResult(Outcome{c.h.T, []string{"stream", c.ID}, 0, strings.Replace(line, `"type":"result",`, "", 1), ""})
			r.Expect(len(rest) == 0, "nothing after the result, got %q", rest)
			r.Out, r.Err = c.Output["stdout"], c.Output["stderr"]+r.Err
			return r
		}
	}
}
