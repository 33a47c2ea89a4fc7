//go:build integration

package server

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

func TestBadRequestsAreRefusedWithThePlace(t *testing.T) {
	h := harness.New(t)
	s := h.Server()
	for _, c := range []struct {
		method, path, body string
		status             int
		says               string
	}{
		{"POST", "/v1/runs", `{"args": ["true"], "polcy": {}}`, 400, `"path":"/polcy"`},
		{"POST", "/v1/runs", `{"args": ["true"], "args": ["false"]}`, 400, `"path":"/args"`},
		{"POST", "/v1/runs", `{"args": ["true"], "cwd": "here"}`, 400, `"path":"/cwd"`},
		{"POST", "/v1/runs", `{"args": ["true"], "keepChanges": "here"}`, 400, `"path":"/keepChanges"`},
		{"POST", "/v1/runs", `{"args": ["true"], "environ": {"A=B": "c"}}`, 400, `"path":"/environ/A=B"`},
		{"POST", "/v1/runs", `{"args": ["true"], "stdin": "", "stdinBase64": ""}`, 400, "exclude each other"},
		{"POST", "/v1/runs", `{"args": ["true"], "policy": {"user": "a", "user": "b"}}`, 200, `"refused"`},
		{"POST", "/v1/runs", `{}`, 200, "REQUIRED"},
		{"POST", "/v1/runs", ``, 400, "not JSON"},
		{"POST", "/v1/runs", `{"stdin": "` + strings.Repeat("x", 8<<20) + `"}`, 413, "TOO_LARGE"},
		{"PUT", "/v1/runs/x/network", `{}`, 400, `"path":"/policy"`},
		{"GET", "/v1/runs?al=true", ``, 400, `unknown parameter \"al\"`},
		{"GET", "/v1/runs?all=yes", ``, 400, "true or false"},
		{"GET", "/v1/runs/..%2F..", ``, 404, "NOT_FOUND"},
		{"GET", "/v1//runs", ``, 404, "NOT_FOUND"},
		{"GET", "/v2", ``, 404, "NOT_FOUND"},
		{"PATCH", "/v1/runs", ``, 405, "POST or GET"},
	} {
		s.Do(c.method, c.path, c.body).Exits(c.status).Says(`"errors":[{`, c.says)
	}
}

func TestTheServerRefusesWhatIsPastItsLimits(t *testing.T) {
	h := harness.New(t)
	s := h.Server("--max-calls", "1")
	s.Sh(harness.Object{"maxOutput": "9MiB"}, "true").Refused("TOO_LARGE")
	s.Stream(harness.Object{"maxOutput": "9MiB"}, "true").Result().Exits(0)
	flood := s.Sh(nil, "yes | head -c 20000000")
	flood.Expect(flood.Stdout.Truncated && len(flood.Out) < 2<<20, "a clipped stream")

	call := s.Stream(harness.Object{"stdinOpen": true}, "cat")
	busy := s.Do("POST", "/v1/runs", harness.Object{"args": []string{"true"}, "stdin": strings.Repeat("x", 4<<20)})
	busy.Exits(http.StatusTooManyRequests).Says("BUSY", "--max-calls").Expect(busy.Header.Get("Retry-After") != "", "Retry-After")
	s.Do("POST", "/v1/runs/"+call.ID+"/stdin?close=true", nil).Exits(http.StatusOK)
	call.Result().Exits(0)

	var held []net.Conn
	for status := http.StatusOK; status != http.StatusTooManyRequests; {
		conn, err := s.Dial()
		h.Must(err)
		if held = append(held, conn); len(held) > 100 {
			h.Fatal("the connections have no limit")
		}
		fmt.Fprint(conn, "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")
		answer, err := http.ReadResponse(bufio.NewReader(conn), nil)
		h.Must(err)
		answer.Body.Close()
		status = answer.StatusCode
	}
	s.Sh(nil, "true").Exits(0) // on a connection that it already has
	for _, conn := range held {
		conn.Close()
	}
	s.Client.CloseIdleConnections()
	h.Eventually(func() error {
		if answer := s.Do("GET", "/healthz", nil); answer.Exit != http.StatusOK {
			return fmt.Errorf("still refused: %s", answer.Out)
		}
		return nil
	})
}

func TestASlowClientDelaysOnlyItself(t *testing.T) {
	h := harness.New(t)
	s := h.Server()
	silent, err := s.Dial()
	h.Must(err)
	defer silent.Close()
	fmt.Fprint(silent, "POST /v1/runs HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n\r\n{")
	stalled := s.Stream(harness.Object{"write": []string{h.Dir}, "cwd": h.Dir}, "yes | head -c 10000000; touch done").Await("y")
	for range 5 {
		s.Sh(nil, "echo quick").Prints("quick")
	}
	if h.Exists("done") {
		h.Error("the server queued the output")
	}
	r := stalled.Result()
	r.Exits(0).Expect(len(r.Out) == 10000000, "all of the output, got %d bytes", len(r.Out))

	unread := s.Stream(harness.Object{"grace": "0s"}, "exec yes").Await("y")
	s.Do("DELETE", "/v1/runs/"+unread.ID, nil).Exits(http.StatusOK)
	r = unread.Result()
	r.Expect(r.Status == "stopped", "a stopped run")
}

// hog opens as many TCP connections and UDP exchanges as it can, and keeps them.
const hog = `exec /usr/bin/python3 -uc '
import resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
held, connected = [], 0
for _ in range(600):
    held += [socket.socket(), socket.socket(type=socket.SOCK_DGRAM)]
    held[-2].settimeout(5)
    connected += held[-2].connect_ex((sys.argv[1], 7)) == 0
    held[-1].sendto(b"x", (sys.argv[1], 7))
print("connected", connected > 0)
sys.stdin.read()' `

func TestOneCallCannotTakeAnothersDescriptors(t *testing.T) {
	h := harness.New(t)
	socket := h.Path("api.sock")
	s := h.ServerFrom(socket, h.Command("prlimit", "--nofile=2048", harness.Lab.Postern, "serve", "--socket", socket, "--max-calls", "4"))
	fields := harness.Object{"allow": []string{lab.Other4 + ":7", "udp://" + lab.Other4 + ":7"}, "stdinOpen": true}
	for range 3 {
		s.Stream(fields, hog+lab.Other4).Await("connected True")
	}
	s.Sh(harness.Object{"allow": []string{"web.example"}}, "curl -fsS web.example").Exits(0)
	if open := s.Metric("process_open_fds"); open > 2048*3/4 {
		h.Errorf("three of four calls hold %v of 2048 descriptors", open)
	}
}
