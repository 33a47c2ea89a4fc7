package server

import (
	"io"
	"net/http"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/postern/postern/internal/service/jsonline"
	"github.com/postern/postern/runner"
)

const streamType = "application/x-ndjson"

// outputLine is a piece of a command's output. It has Base64 in place of Text if that is not UTF-8.
type outputLine struct {
	Type   string `json:"type"`
	Stream string `json:"stream"`
	Text   string `json:"text,omitempty"`
	Base64 []byte `json:"base64,omitempty"`
}

// resultLine ends a stream.
type resultLine struct {
	Type string `json:"type"`
	runner.Result
}

// stream writes a run as lines of JSON. It queues no output: a client that does not
// read makes its own command wait, as a full pipe would.
type stream struct {
	stdout, stderr output
	control        *http.ResponseController

	mu sync.Mutex
	// w is nil after finish. The run may have left a writer behind.
	w http.ResponseWriter
}

// beginStream sends the headers at once. They name the run, for a command that needs input before it starts.
func beginStream(w http.ResponseWriter, id string) *stream {
	s := &stream{w: w, control: http.NewResponseController(w)}
	s.stdout, s.stderr = output{s, "stdout"}, output{s, "stderr"}
	w.Header().Set("Content-Type", streamType)
	w.Header().Set("Postern-Run", id)
	_ = s.control.Flush() // if the client has left, the request's context ends
	return s
}

func (s *stream) send(line any) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.w == nil {
		return io.ErrClosedPipe
	}
	if err := jsonline.Write(s.w, line); err != nil {
		return err
	}
	return s.control.Flush()
}

func (s *stream) event(event runner.Event) { _ = s.send(event) } // as in beginStream

func (s *stream) finish(result runner.Result) {
	_ = s.control.SetWriteDeadline(time.Now().Add(stallLimit)) // for a send that is still blocked
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = jsonline.Write(impatient{s.w}, resultLine{"result", result}) // a client that left needs no answer
	s.w = nil
}

type output struct {
	to   *stream
	name string
}

// Write reports no error. A client that hangs up stops the run, and the command
// keeps its grace period instead of dying of SIGPIPE.
func (o *output) Write(p []byte) (int, error) {
	line := outputLine{Type: "output", Stream: o.name}
	if utf8.Valid(p) {
		line.Text = string(p)
	} else {
		line.Base64 = p
	}
	if len(p) > 0 {
		_ = o.to.send(line)
	}
	return len(p), nil
}
