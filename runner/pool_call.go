package runner

// This file is a call's use of a prepared sandbox.

import (
	"fmt"
	"reflect"

	"github.com/postern/postern/internal/network/boundary"
	"github.com/postern/postern/internal/sandbox/container"
	"github.com/postern/postern/internal/sandbox/rootfs"
	"github.com/postern/postern/seccomp"
)

// mayFit spares the pool the calls whose policy alone rules a prepared sandbox out.
func (r *run) mayFit() bool {
	return !r.hasRoot() && len(r.Policy.Permit) == 0 && !r.TraceFiles && len(r.Policy.Filesystem.Overlay) == 0 &&
		boundary.CanPrepare(r.Policy.Network)
}

// fit returns what the sandbox lacks of wanted, and whether it can be given that. It changes nothing.
func (s *prepared) fit(wanted container.Spec, filter seccomp.Options) (rest rootfs.Spec, ok bool) {
	base := s.spec
	if s.filter != nil && !reflect.DeepEqual(filter, *s.filter) {
		return rest, false
	}
	if wanted.Terminal || wanted.Umask != base.Umask || !reflect.DeepEqual(wanted.User, base.User) {
		return rest, false
	}
	rest, ok = wanted.Root.Beyond(base.Root)
	return rest, ok && (base.User.Mode != container.Rootless || rest.IsEmpty())
}

// openPreparedNetwork reports whether the call has got a prepared sandbox. It keeps that one's network
// even if the root turns out not to fit.
func (r *run) openPreparedNetwork() bool {
	if r.Pool == nil || !r.mayFit() {
		return false
	}
	if r.prepared = r.Pool.take(); r.prepared == nil {
		return false
	}
	network := r.prepared.network
	network.Serve(r.networkConfig())
	r.network = func() (*boundary.Boundary, error) { return network, nil }
	r.onEnd(func() {
		network.Stop()
		r.result.Warnings = append(r.result.Warnings, network.Warnings()...)
		r.background.Wait()
		r.prepared.release()
	})
	return true
}

// usePreparedContainer reports whether the prepared container has become the run's.
func (r *run) usePreparedContainer(spec container.Spec) (bool, error) {
	s := r.prepared
	var rest rootfs.Spec
	fits := false
	if s != nil {
		if rest, fits = s.fit(spec, r.filterOptions()); !fits {
			s.box.Kill()
		}
	}
	if !fits {
		r.Pool.misses.Add(1)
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
