package harness

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"

	"github.com/postern/postern/integration/internal/lab"
)

// Machine is one more host in the lab, with its own network, host name, processes,
// /run and /var/lib. The internet routes between it and the lab's own host.
type Machine struct {
	*Host
	Name, Address string

	outside *Host
	first   *exec.Cmd
}

// machines numbers them, as a link outlives its namespace by a moment.
var machines int

// NewMachine starts a machine, whose programs get h's folder and environment as they are now.
func (h *Host) NewMachine(name string) *Machine {
	h.Helper()
	machines++
	link, subnet := fmt.Sprint("machine", machines), fmt.Sprintf("198.18.%d.", machines)
	first := exec.Command("sh", "-ec", `mount --make-rprivate /; mount -t proc proc /proc; hostname "$0"
		for folder in /run /var/lib; do mount -t tmpfs -o mode=0755 tmpfs $folder; done
		echo ready; sleep infinity & wait`, name)
	first.Stderr = os.Stderr
	first.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWPID | syscall.CLONE_NEWNS,
	}
	stdout, err := first.StdoutPipe()
	h.Must(err)
	h.Must(first.Start())
	h.ReapAtEnd(first)
	_, err = bufio.NewReader(stdout).ReadString('\n')
	h.Must(err)

	pid, inside := strconv.Itoa(first.Process.Pid), *h
	inside.Env = slices.Clone(h.Env)
	inside.enter = []string{"nsenter", "--target", pid, "--net", "--uts", "--pid", "--mount", "env", "--chdir", h.Dir}
	m := &Machine{Host: &inside, Name: name, Address: subnet + "2", outside: h, first: first}
	m.inInternet(`ip link add $0 type veth peer name uplink netns $1; ip address add $2/24 dev $0; ip link set $0 up
		echo 1 > /proc/sys/net/ipv4/ip_forward`, link, pid, subnet+"1")
	m.Exec("sh", "-ec", `ip link set lo up; ip address add $0/24 dev uplink; ip link set uplink up; ip route add default via $1`,
		m.Address, subnet+"1").Exits(0)
	return m
}

func (m *Machine) inInternet(script string, args ...string) {
	m.Helper()
	m.outside.Exec(append([]string{"ip", "netns", "exec", lab.Internet, "sh", "-ec", script}, args...)...).Exits(0)
}

// Partition silently drops all packets between the machine and the lab's own host, until heal is called.
func (m *Machine) Partition() (heal func()) {
	m.Helper()
	rules := func(verb string) {
		m.inInternet("ip rule $0 from $1 to $2 blackhole; ip rule $0 from $2 to $1 blackhole", verb, m.Address, lab.Host4)
	}
	rules("add")
	return func() { rules("del") }
}

// Kill ends the machine as a power cut does: no peer hears that its connections have ended.
func (m *Machine) Kill() {
	m.Helper()
	m.Partition()
	m.Must(m.first.Process.Kill())
}

// Start is [Host.Start]. A signal would reach only nsenter, so the command has to end when its stdin does.
func (m *Machine) Start(flags string, argv ...string) *Live {
	m.Helper()
	l := m.Host.Start(flags, argv...)
	m.Cleanup(func() {
		if l.Cmd.ProcessState == nil {
			l.Stdin.Close()
			l.End()
		}
	})
	return l
}
