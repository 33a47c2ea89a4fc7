package boundary

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"github.com/postern/postern/netns"
)

// Without root, only a new process can enter a user namespace. The helper is
// that process: it builds what root would, hands over the descriptors and exits.
// Its parent owns the user namespace, and so may use them with full rights.
const (
	// helperName is the helper's argv[0]. Its arguments are the loopback ports.
	helperName = "postern-netns"
	helperFD   = 3
)

// Init must be called first in main. It returns at once, unless this process
// was started as the helper.
func Init() {
	if len(os.Args) == 0 || os.Args[0] != helperName {
		return
	}
	parent := channel{os.NewFile(helperFD, "postern")}
	if err := help(parent, os.Args[1:]); err != nil {
		parent.fail(err)
		os.Exit(1)
	}
	os.Exit(0)
}

func help(parent channel, args []string) error {
	var loopback []uint16
	for _, arg := range args {
		port, err := strconv.ParseUint(arg, 10, 16)
		if err != nil {
			return err
		}
		loopback = append(loopback, uint16(port))
	}
	user, err := os.Open("/proc/self/ns/user")
	if err != nil {
		return err
	}
	spaces, err := createHere(loopback)
	if err != nil {
		return err
	}
	spaces.user = user
	if err := parent.send(spaces.early(), nil); err != nil {
		return err
	}
	s, err := spaces.configure()
	if err != nil {
		return err
	}
	return parent.send(spaces.late(&s), s.loopback)
}

func createInHelper(loopback []uint16) (*namespaces, error) {
	helper, theirs, err := newChannel()
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{helperName}, Env: []string{}, ExtraFiles: []*os.File{theirs.file},
		SysProcAttr: &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
			// A Ctrl-C is for the runner to handle.
			Setpgid: true,
		},
	}
	for _, port := range loopback {
		cmd.Args = append(cmd.Args, strconv.Itoa(int(port)))
	}
	err = cmd.Start()
	closeAll(theirs.file)
	if err != nil {
		closeAll(helper.file)
		return nil, explain(fmt.Errorf("create a user namespace: %w", err), makingUserNamespace)
	}
	spaces := &namespaces{Pair: &netns.Pair{}}
	spaces.configure = func() (s sockets, err error) {
		defer closeAll(helper.file)
		s.loopback, err = helper.receive(spaces.late(&s))
		return s, err
	}
	// The exit status adds nothing to what the helper has sent, or failed to send.
	spaces.helper.Go(func() { _ = cmd.Wait() })
	if _, err := helper.receive(spaces.early()); err != nil {
		closeAll(helper.file)
		spaces.close()
		return nil, err
	}
	return spaces, nil
}
