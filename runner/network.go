package runner

// This file has the steps that build the run's network.

import (
	"sync"

	"github.com/postern/postern/internal/network/boundary"
	"github.com/postern/postern/internal/network/httpproxy"
)

func (r *run) networkConfig() boundary.Config {
	config := boundary.Config{Network: r.Policy.Network, Proxy: r.UpstreamProxy, Ledger: r.ledger, Credentials: r.Policy.Credentials}
	if r.decrypts() {
		config.HTTP = func() *httpproxy.Proxy { return r.trust.proxy }
	}
	return config
}

func (r *run) openNetwork() error {
	if !r.takePrepared() {
		r.openNewNetwork()
	}
	return nil
}

func (r *run) openNewNetwork() {
	r.network = sync.OnceValues(boundary.Create)
	go r.network() //nolint:errcheck // the later calls get the same error
	r.onEnd(func() {
		if network, err := r.network(); err == nil {
			network.Close()
			r.result.Warnings = append(r.result.Warnings, network.Warnings()...)
		}
	})
}

func (r *run) awaitNetwork() error {
	network, err := r.network()
	if err != nil {
		return err
	}
	warnings, err := network.Ready()
	if err != nil {
		return err
	}
	r.result.Warnings = append(r.result.Warnings, warnings...)
	image, err := r.prepareBinaries()
	if err != nil {
		return err
	}
	network.Attach(r.container.PID, image, r.Policy.Network)
	return r.entry.LinkNamespace(network.GatewayNamespace())
}
