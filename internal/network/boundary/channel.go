package boundary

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

// The first byte of a message.
const (
	fileMessage    = 'f' // one descriptor is attached, and its name follows, if it has one
	endMessage     = '.' // the group of files is complete
	failureMessage = '!' // a policy.Problem follows in JSON; without a code it is a plain error
)

// namedFiles says which variable holds each file that is sent, or gets each that is received.
type namedFiles map[string]**os.File

// channel carries groups of files from the helper to its parent.
type channel struct{ file *os.File }

func newChannel() (a, b channel, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return a, b, fmt.Errorf("create a socket pair: %w", err)
	}
	return channel{os.NewFile(uintptr(fds[0]), "channel")}, channel{os.NewFile(uintptr(fds[1]), "channel")}, nil
}

// send sends one group: the named files that are not nil, and a list of others.
func (c channel) send(named namedFiles, unnamed []*os.File) (err error) {
	sendFile := func(name string, file *os.File) {
		if err == nil && file != nil {
			err = fdpass.Send(c.file, append([]byte{fileMessage}, name...), file)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(named)) {
		sendFile(name, *named[name])
	}
	for _, file := range unnamed {
		sendFile("", file)
	}
	if err != nil {
		return fmt.Errorf("pass a descriptor: %w", err)
	}
	_, err = c.file.Write([]byte{endMessage})
	return err
}

// fail makes the other end's receive return err. If even this cannot be sent,
// that end reports that the helper is gone.
func (c channel) fail(err error) {
	problem := policy.Problem{Message: err.Error()}
	errors.As(err, &problem)
	if text, err := json.Marshal(problem); err == nil {
		_, _ = c.file.Write(append([]byte{failureMessage}, text...))
	}
}

// receive reads one group. It stores the named files and returns the others. The
// caller closes both kinds, also after an error.
func (c channel) receive(named namedFiles) (unnamed []*os.File, err error) {
	data := make([]byte, 4096)
	for {
		n, fd, err := fdpass.ReadMessage(c.file, data)
		switch {
		case errors.Is(err, io.EOF):
			return unnamed, errors.New("the process that makes the namespaces ended early; " +
				"a program that embeds postern must call runner.Init first in main")
		case err != nil:
			return unnamed, fmt.Errorf("receive a descriptor: %w", err)
		case data[0] == endMessage:
			return unnamed, nil
		case data[0] == failureMessage:
			return unnamed, decodeFailure(data[1:n])
		case fd < 0: // The kernel drops a descriptor that it has no room for.
			return unnamed, fmt.Errorf("receive a descriptor: %w", unix.EMFILE)
		}
		file := os.NewFile(uintptr(fd), "passed descriptor")
		if variable := named[string(data[1:n])]; variable != nil {
			*variable = file
		} else {
			unnamed = append(unnamed, file)
		}
	}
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
