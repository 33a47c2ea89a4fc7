package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/runs/registry"
)

// answerWait bounds the wait for a run, which may be suspended.
const answerWait = 30 * time.Second

// Ask puts a request to a live run. If it does not answer, the response still has its PID.
func Ask(r *registry.Registry, id string, request Request) (Response, error) {
	var response Response
	if !registry.ValidID(id) || !r.Alive(id) {
		return response, ErrNoRun
	}
	conn, err := dial(r, id)
	if err != nil {
		return response, err
	}
	defer conn.Close()
	if runner := peerOf(conn); runner != nil && runner.Pid > 0 {
		response.Run.PID = int(runner.Pid)
		if request.Op == Stop {
			_ = unix.Kill(response.Run.PID, unix.SIGCONT) // in case of Ctrl-Z
		}
	}
	wait := answerWait
	if request.Op == Describe {
		wait = 2 * time.Second
	}
	_ = conn.SetDeadline(time.Now().Add(wait))
	if err = json.NewEncoder(conn).Encode(request); err == nil {
		err = json.NewDecoder(conn).Decode(&response)
	}
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		return response, ErrNoRun
	case err != nil:
		return response, fmt.Errorf("run %s does not answer, and may be suspended: %w", id, err)
	case response.Error != "":
		return response, errors.New(response.Error)
	}
	return response, nil
}

func dial(r *registry.Registry, id string) (*net.UnixConn, error) {
	dir, err := os.Open(filepath.Join(r.Runs(), id))
	var conn *net.UnixConn
	if err == nil {
		conn, err = net.DialUnix("unix", nil, address(dir))
		dir.Close()
	}
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return nil, ErrNoRun
	}
	return conn, err
}
