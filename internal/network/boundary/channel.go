package boundary

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/policy"
)

// The first byte of a message.
const (
	fileMessage    = 'f' // one descriptor is attached
	absentMessage  = '-' // stands for a nil file
	endMessage     = '.' // the list is complete
	failureMessage = '!' // a policy.Problem follows in JSON; without a code it is a plain error
)

// channel carries lists of files from the helper to its parent.
type channel struct{ file *os.File }

func newChannel() (a, b channel, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return a, b, fmt.Errorf("create a socket pair: %w", err)
	}
	return channel{os.NewFile(uintptr(fds[0]), "channel")}, channel{os.NewFile(uintptr(fds[1]), "channel")}, nil
}

func (c channel) send(lists ...[]*os.File) error {
	for _, files := range lists {
		for _, f := range files {
			if err := c.sendFile(f); err != nil {
				return fmt.Errorf("pass a descriptor: %w", err)
			}
		}
		if _, err := c.file.Write([]byte{endMessage}); err != nil {
			return err
		}
	}
	return nil
}

func (c channel) sendFile(f *os.File) error {
	if f == nil {
		_, err := c.file.Write([]byte{absentMessage})
		return err
	}
	// Unlike Fd, this never makes the file blocking.
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var sent error
	err = raw.Control(func(fd uintptr) {
		sent = unix.Sendmsg(int(c.file.Fd()), []byte{fileMessage}, unix.UnixRights(int(fd)), nil, unix.MSG_NOSIGNAL)
	})
	return errors.Join(err, sent)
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

// receive returns the next list.
func (c channel) receive() ([]*os.File, error) {
	var files []*os.File
	data, control := make([]byte, 4096), make([]byte, unix.CmsgSpace(4))
	for {
		n, controlLen, _, _, err := unix.Recvmsg(int(c.file.Fd()), data, control, unix.MSG_CMSG_CLOEXEC)
		var file *os.File
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			err = fmt.Errorf("receive a descriptor: %w", err)
		case n == 0:
			err = errors.New("the process that makes the namespaces ended early; a program that embeds postern must call runner.Init first in main")
		case data[0] == endMessage:
			return files, nil
		case data[0] == failureMessage:
			err = decodeFailure(data[1:n])
		case data[0] == fileMessage:
			file, err = decodeFile(control[:controlLen])
		}
		if err != nil {
			closeAll(files...)
			return nil, err
		}
		files = append(files, file)
	}
}

func decodeFile(control []byte) (*os.File, error) {
	if messages, _ := unix.ParseSocketControlMessage(control); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			return os.NewFile(uintptr(fds[0]), "passed descriptor"), nil
		}
	}
	// The kernel drops a descriptor that it has no room for.
	return nil, fmt.Errorf("receive a descriptor: %w", unix.EMFILE)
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
