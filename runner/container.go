package runner

import (
	"encoding/json"
	"os"

	"github.com/postern/postern/internal/network/boundary"
	"github.com/postern/postern/internal/runs/control"
	"github.com/postern/postern/internal/sandbox/cgroup"
	"github.com/postern/postern/internal/sandbox/container"
	"github.com/postern/postern/internal/sandbox/rootfs"
)

const hostname = "postern"

// startContainer returns when PID 1 is about to wait for its command.
func (r *run) startContainer() error {
	limits := r.viewLimits() // before the wait for the network
	if used, err := r.usePrepared(limits); used {
		return err
	}
	network, err := r.network()
	if err != nil {
		return err
	}
	spec := r.containerSpec(network, limits)
	box, err := container.New()
	if err != nil {
		return err
	}
	r.container = box
	r.onEnd(func() {
		box.Close()
		r.background.Go(box.Wait)
	})
	r.closeIfInterrupted(box.Init)

	if r.hasRoot() {
		if err := r.addRoot(&spec); err != nil {
			return err
		}
	}
	// Begun any earlier, the network would take a processor from the steps before this one.
	network.Serve(r.networkConfig())
	r.background.Go(func() { r.precompute(network) })
	err = box.Start(spec)
	spec.Trees["/"].Close()
	r.closeTrees()
	if err != nil || !spec.Terminal {
		return err
	}
	master, err := box.Terminal()
	if err != nil {
		return err
	}
	return r.streams.Attach(master)
}

func (r *run) containerSpec(network *boundary.Boundary, limits cgroup.View) container.Spec {
	spec := container.Spec{
		Root: rootfs.Spec{
			Dir: r.entry.Dir, Steps: r.layout.Steps, Files: r.etcFiles(network.ResolvConf()), Size: r.Policy.Limits.Scratch,
			NewFiles: r.toolchains.files, NestedNamespaces: r.nestsNamespaces(),
		},
		Trees: map[string]*os.File{}, User: r.who.User, Hostname: hostname, Umask: r.caller.Umask,
	}
	r.trust.addFiles(&spec.Root)
	showLimits(&spec.Root, limits)
	spec.Terminal = r.streams != nil && r.streams.Terminal != nil
	spec.NetNamespace, spec.Helper = network.SandboxNamespace(), network.Helper()
	for _, t := range r.trees {
		spec.Trees[t.step.Path] = t.file
	}
	if r.who.Mode == container.MappedRoot && len(r.trees) > 0 {
		spec.MapTrees = r.idmapTrees
	}
	return spec
}

// awaitRoot waits until PID 1 runs. Before that, a runner that is not root may not open its /proc/PID/root.
func (r *run) awaitRoot() error {
	if err := r.container.Init.AwaitReady(); err != nil {
		return r.explainStart(err)
	}
	return nil
}

// precompute does what later steps need while the stage starts. It waits for
// the network first, which is needed sooner and should have the spare processor.
func (r *run) precompute(network *boundary.Boundary) {
	_, _ = network.Ready()
	r.command()
	r.registry.Sweep()
	if r.digest != nil {
		r.digest()
	}
	// This fills encoding/json's cache for the types of the run's record.
	_, _ = json.Marshal([]any{control.Run{}, Result{}.WithoutOutput()})
}
