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
	}
	// The parent opens the namespaces through this process, and closes its end after that.
	_, _ = parent.file.Read(make([]byte, 1))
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
	sandbox, err := os.Open("/proc/self/ns/net")
	if err != nil {
		return err
	}
	spaces := around(&netns.Pair{Sandbox: sandbox}, loopback)
	s, err := spaces.configure()
	if err != nil {
		return err
	}
	return parent.send(spaces.passed(&s), s.loopback)
}

// helperCommand starts in a new user namespace, and in those that flags add.
func helperCommand(flags uintptr) *exec.Cmd {
	return &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{helperName}, Env: []string{},
		SysProcAttr: &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | flags,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
			// A Ctrl-C is for the runner to handle.
			Setpgid: true,
		},
	}
}

// explainStart finds out which of the helper's two namespaces was refused, as the errno does not say.
func explainStart(err error) error {
	alone := helperCommand(0)
	if aloneErr := alone.Start(); aloneErr != nil {
		return explain(fmt.Errorf("create a user namespace: %w", aloneErr), makingUserNamespace)
	}
	_ = alone.Process.Kill() // It would fail anyway, as it has no channel.
	_ = alone.Wait()
	return explain(fmt.Errorf("create a network namespace: %w", err), makingNamespaces)
}

// createInHelper does not wait for the helper's Go runtime to start: the
// helper is born in the two namespaces that the container needs.
func createInHelper(loopback []uint16) (*namespaces, error) {
	helper, theirs, err := newChannel()
	if err != nil {
		return nil, err
	}
	cmd := helperCommand(syscall.CLONE_NEWNET)
	cmd.ExtraFiles = []*os.File{theirs.file}
	for _, port := range loopback {
		cmd.Args = append(cmd.Args, strconv.Itoa(int(port)))
	}
	err = cmd.Start()
	closeAll(theirs.file)
	if err != nil {
		closeAll(helper.file)
		return nil, explainStart(err)
	}
	spaces := &namespaces{Pair: &netns.Pair{}}
	spaces.configure = func() (s sockets, err error) {
		defer closeAll(helper.file)
		s.loopback, err = helper.receive(spaces.passed(&s))
		return s, err
	}
	// Until it is waited for, no other process can have the helper's id.
	dir := "/proc/" + strconv.Itoa(cmd.Process.Pid)
	if spaces.user, err = os.Open(dir + "/ns/user"); err == nil {
		spaces.Sandbox, err = os.Open(dir + "/ns/net")
	}
	// The exit status adds nothing to what the helper has sent, or failed to send.
	spaces.helper.Go(func() { _ = cmd.Wait() })
	if err != nil {
		closeAll(helper.file)
		spaces.close()
		return nil, fmt.Errorf("open the new namespaces: %w", err)
	}
	return spaces, nil
}
