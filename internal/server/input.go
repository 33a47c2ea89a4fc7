package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/policy"
)

// inputs has the stdin of each run with stdinOpen, by the run's id.
type inputs struct{ byID sync.Map }

type input struct {
	// writing is held by the request that is sending, and guards closed.
	writing sync.Mutex
	closed  bool
	pipe    *io.PipeWriter
	// live ends with the run.
	live context.Context
}

// open returns a run's stdin, which may be nil. Call release when the run has ended, even after an error.
func (all *inputs) open(id string, request runRequest) (stdin io.Reader, release func(), _ error) {
	if request.Stdin != nil {
		stdin = strings.NewReader(*request.Stdin)
	} else if request.StdinBase64 != nil {
		stdin = bytes.NewReader(request.StdinBase64)
	}
	if !request.StdinOpen {
		return stdin, func() {}, nil
	}
	rest, pipe := io.Pipe()
	live, end := context.WithCancel(context.Background())
	if _, taken := all.byID.LoadOrStore(id, &input{pipe: pipe, live: live}); taken {
		return nil, end, policy.Problem{
			Place: policy.Place{Path: "/name"}, Code: code.NameInUse,
			Message: fmt.Sprintf("a live run is already named %q", id), Hint: "choose another name, or end that run",
		}
	}
	release = func() {
		all.byID.Delete(id)
		rest.Close()
		end()
	}
	if stdin == nil {
		return rest, release, nil
	}
	return io.MultiReader(stdin, rest), release, nil
}

// inputAnswer says what a run's stdin took.
type inputAnswer struct {
	Bytes  int64 `json:"bytes"`
	Closed bool  `json:"closed"`
}

// feedRun copies a body of any length, at the speed at which the command reads.
func (s *Server) feedRun(w http.ResponseWriter, r *http.Request) error {
	last, err := boolParameter(r, "close")
	if err != nil {
		return err
	}
	id := r.PathValue("id")
	found, _ := s.inputs.byID.Load(id)
	in, ok := found.(*input)
	if !ok {
		return failure(http.StatusNotFound, code.NotFound, fmt.Sprintf("this server has no live run named %q with stdinOpen", id), "")
	}
	if !in.writing.TryLock() {
		return failure(http.StatusConflict, code.InUse, "another request is still sending input to the run", "wait for its answer")
	}
	n, err := in.copy(r, http.NewResponseController(w))
	if err == nil && last {
		in.pipe.Close()
		in.closed = true
	}
	answer := inputAnswer{n, in.closed}
	in.writing.Unlock()
	if errors.Is(err, io.ErrClosedPipe) || err != nil && in.live.Err() != nil {
		return failure(http.StatusConflict, code.InvalidInput, fmt.Sprintf("the run's input is closed; it took %d bytes of this request", n), "")
	} else if err != nil {
		return failure(http.StatusBadRequest, code.Syntax, fmt.Sprintf("the request broke off after %d bytes: %v", n, err), "")
	}
	return writeJSON(w, answer, nil)
}

// copy lets the client pause for as long as the run lasts.
func (in *input) copy(r *http.Request, control *http.ResponseController) (int64, error) {
	if r.ContentLength == 0 {
		return 0, nil
	}
	// These fail only once the client has left.
	_ = control.SetReadDeadline(time.Time{})
	interrupted := make(chan struct{})
	stop := context.AfterFunc(in.live, func() {
		defer close(interrupted)
		_ = control.SetReadDeadline(time.Now().Add(time.Second))
	})
	n, err := io.Copy(in.pipe, r.Body)
	if !stop() {
		<-interrupted
	} else if err != nil {
		_ = control.SetReadDeadline(time.Now().Add(stallLimit)) // net/http discards the rest
	}
	return n, err
}
