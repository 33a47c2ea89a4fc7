package runner

// This file is a call's use of a prepared sandbox.

import (
	"fmt"
	"os"
	"reflect"

	"github.com/postern/postern/internal/network/boundary"
	"github.com/postern/postern/internal/sandbox/cgroup"
	"github.com/postern/postern/internal/sandbox/container"
	"github.com/postern/postern/internal/sandbox/rootfs"
	"github.com/postern/postern/seccomp"
)

// mayFit spares the pool the calls whose policy alone rules a prepared sandbox out.
func (r *run) mayFit() bool {
	files := r.Policy.Filesystem
	if os.Geteuid() != 0 && len(files.Read)+len(files.Write) > 0 {
		return false
	}
	return !r.hasRoot() && len(r.Policy.Permit) == 0 && !r.TraceFiles && len(files.Overlay) == 0 && boundary.CanPrepare(r.Policy.Network)
}

// fit returns what the sandbox lacks of wanted, and whether it can be given that. It changes nothing.
func (s *prepared) fit(wanted container.Spec, filter seccomp.Options) (rest rootfs.Spec, ok bool) {
	base := s.spec
	if s.filter != nil && filter != *s.filter {
		return rest, false
	}
	if wanted.Terminal || wanted.Umask != base.Umask || !reflect.DeepEqual(wanted.User, base.User) {
		return rest, false
	}
	rest, ok = wanted.Root.Beyond(base.Root)
	return rest, ok && (base.User.Mode != container.Rootless || rest.IsEmpty())
}

// takePrepared reports whether the call has got a prepared sandbox. Its ruleset is
// loaded at once, although it is not yet known whether the root fits.
func (r *run) takePrepared() bool {
	if r.Pool == nil || !r.mayFit() {
		return false
	}
	s := r.Pool.take()
	if s == nil {
		return false
	}
	s.network.Serve(r.networkConfig())
	r.prepared, r.network = s, func() (*boundary.Boundary, error) { return s.network, nil }
	r.onEnd(func() {
		if r.prepared != nil {
			s.network.Stop()
			r.result.Warnings = append(r.result.Warnings, s.network.Warnings()...)
			r.background.Wait()
			s.release()
		}
	})
	return true
}

// usePrepared reports whether the prepared container has become the run's. One that does not fit is given up with its network.
func (r *run) usePrepared(limits cgroup.View) (bool, error) {
	if r.Pool == nil {
		return false, nil
	}
	s := r.prepared
	if s == nil {
		r.Pool.misses.Add(1)
		return false, nil
	}
	spec := r.containerSpec(s.network, limits)
	rest, fits := s.fit(spec, r.filterOptions())
	if !fits {
		r.Pool.misses.Add(1)
		r.prepared = nil
		s.release()
		r.openNewNetwork()
		return false, nil
	}
	r.Pool.hits.Add(1)
	r.container, r.filterLoaded = s.box, s.filter != nil
	r.onEnd(func() {
		if !r.emptied.Load() { // Only the end of PID 1 then shows that every process is dead.
			s.box.Kill()
			s.box.Wait()
		}
	})
	r.closeIfInterrupted(s.box.Init)
	defer r.closeTrees()
	if spec.MapTrees != nil {
		if err := spec.MapTrees(s.userns); err != nil {
			return true, err
		}
	}
	if !rest.IsEmpty() {
		if err := s.late.Add(rest, spec.Trees); err != nil {
			return true, fmt.Errorf("build the root: %w", err)
		}
	}
	r.command() // while the ruleset loads
	return true, nil
}
