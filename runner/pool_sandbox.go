package runner

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/postern/postern/internal/network/boundary"
	"github.com/postern/postern/internal/runs/registry"
	"github.com/postern/postern/internal/sandbox/cgroup"
	"github.com/postern/postern/internal/sandbox/container"
	"github.com/postern/postern/internal/sandbox/rootfs"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/seccomp"
)

// prepared is a sandbox with the root of an empty policy, whose PID 1 waits for a command.
type prepared struct {
	spec    container.Spec
	made    time.Time
	host    *rootfs.Watch
	network *boundary.Boundary
	box     *container.Container
	// late is nil without root, as only root can join the sandbox's mounts. userns is for MappedRoot.
	late   *rootfs.Late
	userns *os.File
	// filter is what PID 1 has loaded. Without root it is nil: a confined PID 1's root could not be opened.
	filter   *seccomp.Options
	released chan struct{}
}

func prepareSandbox(caller *Caller) (*prepared, error) {
	s := &prepared{made: time.Now(), released: make(chan struct{})}
	if err := s.build(caller); err != nil {
		s.destroy()
		return nil, err
	}
	return s, nil
}

// build leaves whatever it has made for destroy, also after an error.
func (s *prepared) build(caller *Caller) (err error) {
	if s.host, err = rootfs.WatchHost(); err != nil {
		return err
	}
	r, err := planEmptyCall(caller)
	if err != nil {
		return err
	}
	// The folder is needed only until the stage has left the host's mounts.
	if r.entry, err = r.registry.Claim(registry.NewUnlistedID()); err != nil {
		return err
	}
	defer r.entry.Release() //nolint:errcheck // the next run tries again
	if s.network, err = boundary.Prepare(); err != nil {
		return err
	}
	var limits cgroup.View
	if r.who.Mode == container.Rootless { // Root adds each call's own.
		limits = r.viewLimits()
	}
	s.spec = r.containerSpec(s.network, limits)
	s.host.Add(s.spec.Root)
	if s.box, err = container.New(); err != nil {
		return err
	}
	if err := s.box.Start(s.spec); err != nil {
		return err
	}
	if err := s.box.Init.AwaitReady(); err != nil {
		return err
	}
	if r.who.Mode == container.Rootless {
		return nil
	}
	if err := s.join(); err != nil {
		return err
	}
	s.filter = new(r.filterOptions())
	return s.box.Init.Confine(seccomp.Filter(*s.filter))
}

// planEmptyCall takes the steps that decide the root, for a policy that names nothing.
func planEmptyCall(caller *Caller) (r *run, err error) {
	empty, report := policy.Admit(policy.Input{})
	if !initialised || !report.Valid {
		return nil, errors.New("no sandbox can be prepared")
	}
	r = &run{Call: Call{Policy: empty, Caller: caller}}
	if r.registry, err = registry.Open(); err != nil {
		return nil, err
	}
	r.registry.Sweep()
	if r.cgroup, err = cgroup.Plan("", cgroup.Limits{}); err != nil {
		return nil, err
	}
	if err := r.identifyUser(); err != nil {
		return nil, err
	}
	return r, r.planFiles()
}

func (s *prepared) join() (err error) {
	var stage rootfs.Owner
	onHost := s.spec.User.OnHost()
	user := rootfs.Owner{UID: onHost.UID, GID: onHost.GID}
	if s.spec.User.Mode == container.MappedRoot {
		stage = user
		if s.userns, err = os.Open(fmt.Sprintf("/proc/%d/ns/user", s.box.PID)); err != nil {
			return err
		}
	}
	s.late, err = rootfs.Join(s.box.PID, s.box.Files, stage, user)
	return err
}

// usable reports whether PID 1 still waits, and the root is still what a new one would be. Ask no more after a no.
func (s *prepared) usable() bool {
	return time.Since(s.made) < maxAge && s.box.Init.Waiting() && !s.host.Changed()
}

// release has the pool destroy s.
func (s *prepared) release() { close(s.released) }

func (s *prepared) destroy() {
	if s.late != nil {
		s.late.Close()
	}
	s.userns.Close()
	if s.host != nil {
		s.host.Close()
	}
	if s.box != nil {
		s.box.Close()
		defer s.box.Wait()
	}
	if s.network != nil {
		s.network.Close()
	}
}
