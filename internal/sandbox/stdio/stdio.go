// Package stdio connects a command's standard streams to the caller's.
//
// The command gets only pipes and a terminal of its own. With one of the
// caller's descriptors it could reopen a file with more access, connect a
// socket on the host's network, or type into the caller's terminal.
package stdio

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/postern/postern/internal/sys/descriptor"
)

// Sink takes one output stream.
type Sink interface {
	io.Writer
	// Flush is called once, after the last Write.
	Flush() error
}

// Config describes the caller's side.
type Config struct {
	// Stdin may be nil. Stdout and Stderr are written only through sinks.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Sink returns the filter for stream 1 or 2, or for 0: what the command
	// writes to its terminal when only stdin is a terminal.
	Sink func(stream int, dst io.Writer) Sink
	// Owner is the command's user id on the host. The pipes are given to it,
	// so that it can open /dev/stdout.
	Owner int
}

// Streams are the three streams of one run.
type Streams struct {
	config Config
	// Files are the command's ends. Nil stands for its terminal.
	Files [3]*os.File
	// Terminal is nil unless one of the caller's streams is a terminal.
	Terminal *Terminal

	input   *input
	outputs []*outputPump
}

// New makes the pipes. Nothing is read from the caller before Start.
func New(config Config) (*Streams, error) {
	s := &Streams{config: config}
	if err := s.connect(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Streams) connect() error {
	in, out, errs := fileOf(s.config.Stdin), fileOf(s.config.Stdout), fileOf(s.config.Stderr)
	s.Terminal = newTerminal(in, out, errs)
	var err error
	if !s.Terminal.serves(in) {
		if s.input, s.Files[0], err = newInput(s.config.Stdin, s.config.Owner); err != nil {
			return err
		}
	}
	if !s.Terminal.serves(out) {
		if s.Files[1], err = s.pipeTo(s.config.Sink(1, keepingLines(s.config.Stdout))); err != nil {
			return err
		}
	}
	switch {
	case s.Terminal.serves(errs):
	case sameFile(out, errs):
		// After 2>&1, only one pipe keeps the two in the order they were written.
		s.Files[2] = s.Files[1]
	default:
		s.Files[2], err = s.pipeTo(s.config.Sink(2, keepingLines(s.config.Stderr)))
	}
	return err
}

func (s *Streams) pipeTo(sink Sink) (*os.File, error) {
	ours, theirs, err := pipe(0, s.config.Owner)
	if err != nil {
		return nil, err
	}
	s.outputs = append(s.outputs, startOutput(ours, false, sink))
	return theirs, nil
}

// Attach takes over the master of the command's terminal.
func (s *Streams) Attach(master int) error {
	t := s.Terminal
	if err := t.attach(master); err != nil {
		return err
	}
	s.outputs = append(s.outputs, startOutput(t.master, true, s.config.Sink(t.stream, t.file)))
	return nil
}

// Start closes postern's copies of the command's descriptors, and starts passing input.
func (s *Streams) Start() {
	s.closeFiles()
	s.input.start()
	s.Terminal.start()
}

// Wait delivers what the ended command left in the pipes. It returns early,
// with complete false, if giveUp closes while the caller's reader is stalled.
func (s *Streams) Wait(giveUp <-chan struct{}) (complete bool, err error) {
	for _, pump := range s.outputs {
		pump.finish()
	}
	s.input.stop(giveUp)
	for _, pump := range s.outputs {
		select {
		case <-pump.done:
			if pump.err != nil {
				err = pump.err
			}
		case <-giveUp:
			return false, err
		}
	}
	return true, err
}

// InputError returns why the command's input ended early, if it did. Call it after Wait.
func (s *Streams) InputError() error {
	if s.input == nil {
		return nil
	}
	select {
	case <-s.input.done:
		return s.input.err
	default:
		return nil
	}
}

// Close releases everything, and puts the caller's terminal back as it was.
func (s *Streams) Close() {
	s.closeFiles()
	s.input.stop(nil)
	s.Terminal.stop()
	for _, pump := range s.outputs {
		pump.src.Close()
	}
}

func (s *Streams) closeFiles() {
	for _, file := range s.Files {
		if file != nil {
			file.Close()
		}
	}
}

// pipe returns end 0 or 1 as ours, non-blocking; the command expects its own to block.
func pipe(ourEnd, owner int) (ours, theirs *os.File, err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, os.NewSyscallError("pipe", err)
	}
	if err = unix.SetNonblock(ends[ourEnd], true); err == nil {
		err = unix.Fchown(ends[0], owner, -1)
	}
	ours, theirs = os.NewFile(uintptr(ends[ourEnd]), "pipe"), os.NewFile(uintptr(ends[1-ourEnd]), "pipe")
	if err == nil {
		err = descriptor.CheckPolled(ours)
	}
	if err != nil {
		ours.Close()
		theirs.Close()
		return nil, nil, os.NewSyscallError("hand over a pipe", err)
	}
	return ours, theirs, nil
}

func fileOf(stream any) *os.File {
	file, _ := stream.(*os.File)
	return file
}

// fdOf differs from File.Fd in leaving the file's blocking mode alone.
func fdOf(file *os.File) int {
	fd := -1
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(f uintptr) { fd = int(f) })
	}
	return fd
}

func isTerminal(file *os.File) bool { return file != nil && term.IsTerminal(fdOf(file)) }

// sameFile reports whether a and b are one file, pipe, socket or terminal.
func sameFile(a, b *os.File) bool {
	if a == nil || b == nil {
		return false
	}
	first, errA := a.Stat()
	second, errB := b.Stat()
	return errA == nil && errB == nil && os.SameFile(first, second) && (first.Mode()&os.ModeCharDevice == 0 || isTerminal(a))
}
