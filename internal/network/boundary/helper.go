package boundary

// This file makes the namespaces without root. The helper builds what root would, and hands over the descriptors.

import (
	"os"

	"github.com/postern/postern/internal/sandbox/helper"
	"github.com/postern/postern/netns"
)

func createInHelper() (*namespaces, error) {
	process, err := helper.Start()
	if err != nil {
		return nil, explain(err, makingUserNamespace)
	}
	spaces := &namespaces{Pair: &netns.Pair{}, helper: process}
	spaces.configure = func(loopback []uint16) (s sockets, err error) {
		answer := helper.Message{Named: spaces.late(&s)}
		err = process.Network.Ask(helper.Message{Value: loopback}, &answer)
		s.loopback = answer.Others
		return s, err
	}
	if err := process.Network.Receive(&helper.Message{Named: spaces.early()}); err != nil {
		spaces.close()
		return nil, err
	}
	return spaces, nil
}

// Help is the helper's side. It returns the path of the sandbox's namespace as soon as that
// exists, and a function that does the rest. If there is no namespace, the process exits.
func Help(runner helper.Channel) (sandbox string, finish func()) {
	spaces, err := createHere()
	if err == nil {
		err = runner.Send(helper.Message{Named: spaces.early()})
	}
	if err != nil {
		runner.Fail(err)
		os.Exit(1)
	}
	return pathOf(spaces.Sandbox), func() {
		if err := spaces.configureFor(runner); err != nil {
			runner.Fail(err)
		}
	}
}

func (n *namespaces) configureFor(runner helper.Channel) error {
	var loopback []uint16
	if err := runner.Receive(&helper.Message{Value: &loopback}); err != nil {
		return err
	}
	s, err := n.configure(loopback)
	if err != nil {
		return err
	}
	return runner.Send(helper.Message{Named: n.late(&s), Others: s.loopback})
}

// early returns the descriptor that the helper sends first, so that the container can start.
func (n *namespaces) early() helper.Files { return helper.Files{"sandbox": &n.Sandbox} }

// late returns the descriptors that the helper sends after configure, apart from the loopback listeners.
func (n *namespaces) late(s *sockets) helper.Files {
	files := s.gateway.ByName()
	files["gateway"], files["nftables"], files["diag"] = &n.Gateway, &s.nftables, &s.diag
	return files
}
