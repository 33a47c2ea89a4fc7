package helper

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sys/fdpass"
	"github.com/postern/postern/policy"
)

// The first byte of a packet.
const (
	filePacket    = 'f' // one descriptor is attached, and its name follows, if it has one
	endPacket     = '.' // the message is complete; its value follows in JSON
	failurePacket = '!' // a policy.Problem follows in JSON; without a code it is a plain error
)

// maxPacket has room for a path, or for 5,000 port numbers.
const maxPacket = 32 << 10

// Files says which variable holds each file that is sent, or gets each that is received.
type Files map[string]**os.File

// Message is sent as a whole. Any part can be missing.
type Message struct {
	// Value is sent as JSON. To receive it, make it a pointer.
	Value  any
	Named  Files
	Others []*os.File
}

// Channel carries messages between the runner and the helper.
type Channel struct{ file *os.File }

func newChannel() (a, b Channel, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return a, b, fmt.Errorf("create a socket pair: %w", err)
	}
	return Channel{os.NewFile(uintptr(fds[0]), "channel")}, Channel{os.NewFile(uintptr(fds[1]), "channel")}, nil
}

// Send leaves out the files that are nil.
func (c Channel) Send(m Message) error {
	value, err := json.Marshal(m.Value)
	if len(value) >= maxPacket {
		return fmt.Errorf("without root, the helper cannot be sent %d bytes: grant fewer ports of localhost", len(value))
	}
	sendFile := func(name string, file *os.File) {
		if err == nil && file != nil {
			err = fdpass.Send(c.file, append([]byte{filePacket}, name...), file)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(m.Named)) {
		sendFile(name, *m.Named[name])
	}
	for _, file := range m.Others {
		sendFile("", file)
	}
	if err != nil {
		return fmt.Errorf("pass a descriptor: %w", err)
	}
	_, err = c.file.Write(append([]byte{endPacket}, value...))
	return err
}

// Fail makes the other end's Receive return err. If even this cannot be sent,
// that end reports that the helper is gone.
func (c Channel) Fail(err error) {
	problem := policy.Problem{Message: err.Error()}
	errors.As(err, &problem)
	if text, err := json.Marshal(problem); err == nil {
		_, _ = c.file.Write(append([]byte{failurePacket}, text...))
	}
}

// Receive fills in m. The caller closes its files, also after an error.
func (c Channel) Receive(m *Message) error {
	data := make([]byte, maxPacket)
	for {
		n, fd, err := fdpass.ReadMessage(c.file, data)
		switch {
		case errors.Is(err, io.EOF):
			return errors.New("the process that makes the namespaces ended early, perhaps for lack of memory or threads")
		case err != nil:
			return fmt.Errorf("receive a descriptor: %w", err)
		case data[0] == endPacket:
			return json.Unmarshal(data[1:n], &m.Value)
		case data[0] == failurePacket:
			return decodeFailure(data[1:n])
		case fd < 0: // The kernel drops a descriptor that it has no room for.
			return fmt.Errorf("receive a descriptor: %w", unix.EMFILE)
		}
		file := os.NewFile(uintptr(fd), "passed descriptor")
		if variable := m.Named[string(data[1:n])]; variable != nil {
			*variable = file
		} else {
			m.Others = append(m.Others, file)
		}
	}
}

// Ask sends a request, and receives its answer, or why the helper has gone.
func (c Channel) Ask(request Message, answer *Message) error {
	if err := c.Send(request); err != nil && !errors.Is(err, unix.EPIPE) {
		return err
	}
	return c.Receive(answer)
}

func decodeFailure(text []byte) error {
	var problem policy.Problem
	if err := json.Unmarshal(text, &problem); err != nil {
		return fmt.Errorf("read why the namespaces could not be made: %w", err)
	}
	if problem.Code == "" {
		return errors.New(problem.Message)
	}
	return problem
}
