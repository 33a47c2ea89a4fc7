// Package service is all that postern does for a front end, such as the command
// line: it takes a typed request from a caller, and returns a typed answer whose
// JSON is what that command prints.
//
// It prints nothing, and takes the user, working folder, umask and variables from
// the caller. Besides plain errors it returns a [Refusal] or a [UsageError].
//
// The registry of runs and the parent cgroup are the process's, not the caller's. So
// Runs, Inspect, Stop and Update reach every run that this process's user started, and
// a front end that serves several users has to authorise those requests itself.
package service

import (
	"path/filepath"
	"sync"
	"time"

	"github.com/postern/postern/internal/network/boundary"
	"github.com/postern/postern/internal/sandbox/container"
	"github.com/postern/postern/internal/service/doctor"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// Init must be a front end's first call in main, as for [runner.Init].
func Init() {
	runner.Init()
	container.DiscardLogs()
}

// ExpectRun starts, in the background, the work that a process's first run would wait for.
// The function that it returns undoes what no run has used.
func ExpectRun() (cancel func()) {
	// The Go runtime crashes if it has no descriptors left for its poller. A timer makes it take them first.
	time.AfterFunc(time.Hour, func() {}).Stop()
	cancel = boundary.Expect()
	go container.WarmUp()
	return cancel
}

// Service answers the requests of one caller. It is safe for concurrent use.
type Service struct {
	caller      func() (account.Caller, error)
	descriptors Descriptors
	documents   map[string][]byte
}

// For returns the service for caller.
func For(caller account.Caller) *Service {
	return Lazy(func() (account.Caller, error) { return caller, nil }, nil)
}

// Lazy returns the service for a caller that is still to be looked up, which can
// block or fail. The look-up starts at once, in the background, and only the
// requests that need the caller wait for it. descriptors may be nil.
func Lazy(lookUp func() (account.Caller, error), descriptors Descriptors) *Service {
	s := &Service{caller: sync.OnceValues(lookUp), descriptors: descriptors}
	go s.caller() //nolint:errcheck // the later calls get the same error
	return s
}

// surroundings returns the caller for its folder and variables, which are known
// even if its user is not. It must not be used to decide access.
func (s *Service) surroundings() account.Caller {
	caller, _ := s.caller()
	return caller
}

// asCaller runs work with the caller's access to files.
func (s *Service) asCaller(work func(account.Caller) error) error {
	caller, err := s.caller()
	if err != nil {
		return err
	}
	return caller.Do(func() error { return work(caller) })
}

// abs is filepath.Abs from the caller's working folder.
func (s *Service) abs(name string) (string, error) {
	path, err := s.surroundings().Abs(name)
	if err != nil {
		return "", err
	}
	return filepath.Clean(path), nil
}

// Diagnosis is what Doctor found.
type Diagnosis struct {
	Checks []Check `json:"checks"`
	// OK says that every required check passed.
	OK bool `json:"ok"`
}

// Check is the outcome for one prerequisite.
type Check = doctor.Check

// Doctor tries each thing that a run needs. Its runs have flags, such as the user to run as.
func (s *Service) Doctor(flags []policy.Flag) Diagnosis {
	checks, ok := doctor.Examiner{Flags: flags, Dir: s.surroundings().Dir, SetCaller: s.setCaller}.Examine()
	return Diagnosis{checks, ok}
}
