package server

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern/postern/runner"
)

// These tests run on synctest's clock, so they check the real limits and wait for none.
// That clock needs connections in memory, which also have no buffer to fill.

// The limits as docs/server.md gives them.
const documentedStall, documentedIdle = 30 * time.Second, 5 * time.Minute

// pipeListener has one connection. It stands for the socket.
type pipeListener chan net.Conn

func (l pipeListener) Addr() net.Addr { return &net.UnixAddr{} }
func (l pipeListener) Close() error   { close(l); return nil }

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-l; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

// client is the only client of a server that takes one call at a time.
type client struct {
	*testing.T
	server  *Server
	web     *http.Server
	conn    net.Conn
	answers *bufio.Reader
	dropped atomic.Bool
}

func withClient(t *testing.T, test func(*client)) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		c := &client{T: t, server: &Server{calls: newCalls(1)}, conn: near, answers: bufio.NewReader(near)}
		c.web = c.server.web(t.Context())
		c.web.ConnState = func(_ net.Conn, state http.ConnState) { c.dropped.Store(state == http.StateClosed) }
		socket := make(pipeListener, 1)
		socket <- far
		go func() { _ = c.web.Serve(socket) }() // it ends with Close
		defer time.Sleep(time.Minute)           // net/http lingers before it closes a connection
		defer c.web.Close()
		synctest.Wait()
		test(c)
	})
}

func (c *client) send(text string) {
	c.Helper()
	if _, err := io.WriteString(c.conn, text); err != nil {
		c.Fatalf("sending %q: %v", text, err)
	}
}

// begin sends a request's headers, which announce a body of this length.
func (c *client) begin(route string, length int) {
	c.Helper()
	c.send(fmt.Sprintf("%s HTTP/1.1\r\nHost: postern\r\nContent-Length: %d\r\n\r\n", route, length))
}

// expectAnswer returns the body.
func (c *client) expectAnswer(status int) string {
	c.Helper()
	answer, err := http.ReadResponse(c.answers, nil)
	if err != nil {
		c.Fatalf("want status %d, got %v", status, err)
	}
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	if err != nil || answer.StatusCode != status {
		c.Fatalf("want status %d, got %d with %d bytes: %.200s (%v)", status, answer.StatusCode, len(body), body, err)
	}
	return string(body)
}

func (c *client) expectDroppedAfter(limit time.Duration) {
	c.Helper()
	time.Sleep(limit - time.Second)
	if c.dropped.Load() {
		c.Fatalf("the connection was closed before %v had passed", limit)
	}
	time.Sleep(2 * time.Second)
	if !c.dropped.Load() {
		c.Fatalf("the connection is still open after %v", limit)
	}
}

func TestAClientThatStallsIsDropped(t *testing.T) {
	for name, stall := range map[string]func(*client){
		"before its request":                 func(*client) {},
		"in its headers":                     func(c *client) { c.send("POST /v1/runs HTTP/1.1\r\nHost: pos") },
		"in a body that no route reads":      func(c *client) { c.begin("GET /healthz", 100) },
		"before it reads an answer":          func(c *client) { c.begin("GET /healthz", 0) },
		"before it reads an error":           func(c *client) { c.begin("GET /absent", 0) },
		"before it reads an answer in parts": func(c *client) { c.begin("GET /v1/openapi.json", 0) },
	} {
		t.Run(name, func(t *testing.T) {
			withClient(t, func(c *client) {
				stall(c)
				c.expectDroppedAfter(documentedStall)
			})
		})
	}
}

func TestATricklingRequestGets408AndGivesUpItsSlot(t *testing.T) {
	withClient(t, func(c *client) {
		began := time.Now()
		c.begin("POST /v1/runs", 100)
		for range 4 {
			time.Sleep(documentedStall / 5)
			c.send(" ")
		}
		if c.server.calls.begin() == nil {
			c.Fatal("the request holds no slot")
		}
		c.expectAnswer(http.StatusRequestTimeout)
		if took := time.Since(began); took != documentedStall {
			c.Errorf("want the answer after %v, got it after %v", documentedStall, took)
		}
		if err := c.server.calls.begin(); err != nil {
			c.Errorf("the slot is still taken: %v", err)
		}
	})
}

func TestAConnectionIsKeptUntilItHasBeenIdleForTheLimit(t *testing.T) {
	withClient(t, func(c *client) {
		c.begin("GET /healthz", 0)
		c.expectAnswer(http.StatusOK)
		time.Sleep(documentedIdle - time.Second)
		c.begin("GET /healthz", 0)
		c.expectAnswer(http.StatusOK)
		c.expectDroppedAfter(documentedIdle)
	})
}

// slowReader pauses for nearly the limit before each 64 KiB.
type slowReader struct {
	from io.Reader
	left int
}

func (r *slowReader) Read(p []byte) (int, error) {
	if r.left == 0 {
		time.Sleep(documentedStall - time.Second)
		r.left = 64 << 10
	}
	n, err := r.from.Read(p[:min(len(p), r.left)])
	r.left -= n
	return n, err
}

func TestASlowReaderGetsAllOfALongAnswer(t *testing.T) {
	withClient(t, func(c *client) {
		long := strings.Repeat("x", 1<<20)
		c.web.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _ = writeJSON(w, long, nil) })
		c.answers.Reset(&slowReader{from: c.conn})
		c.begin("GET /", 0)
		if body := c.expectAnswer(http.StatusOK); !strings.Contains(body, long) {
			c.Errorf("got only %d bytes", len(body))
		}
	})
}

func TestAStreamWaitsForItsReaderOnlyWhileTheRunLasts(t *testing.T) {
	withClient(t, func(c *client) {
		c.web.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			lines := beginStream(w, "run")
			fmt.Fprint(&lines.stdout, "unread")
			lines.finish(runner.Result{})
		})
		c.begin("POST /", 0)
		answer, err := http.ReadResponse(c.answers, nil)
		if err != nil {
			c.Fatal(err)
		}
		defer answer.Body.Close()
		time.Sleep(time.Hour)
		if line, err := bufio.NewReader(answer.Body).ReadString('\n'); !strings.Contains(line, "unread") {
			c.Fatalf("want the output, got %q (%v)", line, err)
		}
		c.expectDroppedAfter(documentedStall)
	})
}

func TestInputMayPauseOnlyWhileTheRunLasts(t *testing.T) {
	withClient(t, func(c *client) {
		stdin, endRun, err := c.server.inputs.open("run", runRequest{StdinOpen: true})
		if err != nil {
			c.Fatal(err)
		}
		go func() { _, _ = io.Copy(io.Discard, stdin) }() // it ends with the run
		c.begin("POST /v1/runs/run/stdin", 100)
		time.Sleep(time.Hour)
		c.send("late")
		time.Sleep(time.Hour)
		endRun()
		if body := c.expectAnswer(http.StatusConflict); !strings.Contains(body, "took 4 bytes") {
			c.Errorf("want the late input to be taken, got %s", body)
		}
		time.Sleep(documentedStall)
		if !c.dropped.Load() {
			c.Error("the connection is still open")
		}
	})
}
