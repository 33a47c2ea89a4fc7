package authority

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/postern/postern/internal/authority/manifest"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/internal/sys/blocking"
	"github.com/postern/postern/internal/sys/flock"
	"github.com/postern/postern/policy"
)

// Request is one call of an installation.
type Request struct {
	Actor, Installation string
	// AgentRun may be empty. Run is the id that the run will have.
	AgentRun, Run string
	// Flags and Ceilings are as in [Narrowing].
	Flags    []policy.Flag
	Ceilings []policy.Source
	// Binds has the absolute path of a folder for each of the package's mounts.
	Binds map[string]string
	// Stdin is read whole if the package has a schema for it.
	Stdin io.Reader
	// Invoker is whose access the credentials are read with.
	Invoker account.Account
	// Problems are those that the caller has already found. Any of them refuses the call.
	Problems []policy.Problem
}

// Session is an installation resolved for one call. It is frozen until Close.
type Session struct {
	// Ref and Reviewed are the package's.
	Ref      string
	Reviewed bool
	Command  []string
	Policy   *policy.Policy
	// Environ has the credentials, and CredentialFiles where they came from.
	Environ, CredentialFiles []string
	// Files is the folder to show as the package's, or empty.
	Files string
	Stdin io.Reader
	// State is nil if the package keeps none, and StateData if none was saved yet.
	State     *manifest.State
	StateData []byte
	// Changed, which may be nil, says when to call Reload without waiting for the next second.
	Changed <-chan struct{}

	store   *Store
	request Request
	input   []byte
	files   flock.Lock
	hold    hold
	// abandoned makes Close leave the call to be found dead, and recorded as lost.
	abandoned bool

	// reloading is a semaphore of size one that guards admitted.
	reloading chan struct{}
	admitted  admission

	history history
}

// Start resolves a call. It waits for the call's input and its turn at the state,
// if the package has those. Only a refusal writes to the store, and none creates it.
// Once ctx ends, it returns ctx's error and holds nothing. ctx has no effect on the session.
func (s *Store) Start(ctx context.Context, request Request) (*Session, error) {
	session := &Session{store: s, request: request, Stdin: request.Stdin, reloading: make(chan struct{}, 1)}
	session.hold = s.db.newHold(s, request.Installation, request.Run)
	err := session.prepare(ctx)
	if err == nil {
		return session, nil
	}
	session.Close()
	refusal, refused := errors.AsType[Refusal](err)
	if refused && ctx.Err() == nil {
		err = s.Refused(ctx, request, refusal)
	}
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	return nil, refusal.withoutDetails()
}

// Refused puts in the audit that a call's command never started.
func (s *Store) Refused(ctx context.Context, request Request, why Refusal) error {
	workspace, _, _ := strings.Cut(request.Installation, "/")
	a := &act{actor: request.Actor, action: "run", subject: request.Installation, workspaces: []string{workspace}}
	return s.orEmpty(ctx, recording, func(t tx) error { return t.record(a, why) })
}

func (c *Session) prepare(ctx context.Context) error {
	if refusal := Refusal(slices.Concat(c.request.Problems, checkFlags(c.request.Flags, c.request.Invoker))); len(refusal) > 0 {
		return refusal
	}
	i, err := c.freeze(ctx)
	if err != nil {
		return err
	}
	c.Changed = c.hold.follow()
	c.admit(i)
	if !c.admitted.report.Valid {
		return Refusal(c.admitted.report.Errors)
	}
	c.Ref, c.Reviewed = i.Ref, i.pkg.Reviewed
	c.Policy, c.Command, c.State = c.admitted.policy, i.pkg.Command, i.pkg.State
	if err := c.bind(ctx, i.pkg.Manifest); err != nil {
		return err
	}
	if err := Refusal(i.pkg.CheckInput(c.input)).orNil(); err != nil {
		return err
	}
	if c.Files, c.files, err = c.store.unpacked(ctx, i.pkg); err != nil {
		return err
	}
	c.Environ = []string{}
	for _, name := range i.pkg.Auth {
		file := strings.TrimPrefix(i.Auth[name], "file:")
		value, err := blocking.Call(ctx, func() (string, error) {
			if err := c.store.checkNotOwn(file); err != nil {
				return "", err
			}
			return ReadCredential(c.request.Invoker, file)
		}, nil)
		if err != nil {
			return Refusal{{
				Place: policy.Place{Path: "/auth/" + name}, Code: code.PathNotFound,
				Message: "cannot read the credential " + name + ": " + err.Error(),
			}}
		}
		c.Environ, c.CredentialFiles = append(c.Environ, name+"="+value), append(c.CredentialFiles, file)
	}
	return nil
}

// freeze returns the installation, marked as live. It does its waiting before
// that, and then reads again: a call in a queue must not hold up an admin.
func (c *Session) freeze(ctx context.Context) (i Installation, err error) {
	for {
		var wait func(context.Context) error
		err = c.store.orEmpty(ctx, starting, func(t tx) error {
			if i, err = t.installation(c.request.Installation); err != nil {
				return err
			}
			if wait = c.readInput; i.pkg.Input != nil && c.input == nil {
				return nil
			}
			taken, err := c.mark(t, i)
			if wait = c.hold.awaitTurn; taken {
				wait = nil
			}
			return err
		})
		if err != nil || wait == nil {
			return i, err
		}
		if err := wait(ctx); err != nil {
			return i, err
		}
	}
}

// readInput lets the read go on in the background if ctx ends first, as a reader cannot be interrupted.
func (c *Session) readInput(ctx context.Context) (err error) {
	input := io.LimitReader(c.request.Stdin, manifest.MaxInput+1)
	c.input, err = blocking.Call(ctx, func() ([]byte, error) { return io.ReadAll(input) }, nil)
	c.Stdin = bytes.NewReader(c.input)
	return err
}

// mark returns false if the call has to await its turn.
func (c *Session) mark(t tx, i Installation) (taken bool, err error) {
	if name := c.request.AgentRun; name != "" {
		run, err := t.agentRun(name)
		if err != nil {
			return false, err
		}
		if !slices.Contains(run.Installations, i.ID) {
			return false, refuse(code.NotFound, "", "the agent-run %s was not started with %s", name, i.ID)
		}
	}
	if taken, err = c.hold.take(t, i, c.note(i)); taken && i.pkg.State != nil {
		c.StateData, err = t.state(i.ID)
	}
	return taken, err
}

// Close ends the freeze, and unlocks the state for the next call.
func (c *Session) Close() {
	c.hold.release(!c.abandoned)
	c.files.Release()
}

// largestCredential is well within what the kernel takes for one variable.
const largestCredential = 64 << 10

// ReadCredential returns a file's content, less the line end that editors add.
func ReadCredential(as account.Account, name string) (string, error) {
	var file *os.File
	err := as.Do(func() (err error) { file, err = os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0); return err })
	if err != nil {
		return "", err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return "", errors.New(name + " is not a regular file")
	}
	data, err := io.ReadAll(io.LimitReader(file, largestCredential+1))
	value := strings.TrimSuffix(strings.TrimSuffix(string(data), "\n"), "\r")
	if err == nil && (value == "" || len(data) > largestCredential || strings.ContainsRune(value, 0)) {
		err = errors.New(name + " is empty, is over 64 KiB, or has a NUL byte in it")
	}
	return value, err
}
