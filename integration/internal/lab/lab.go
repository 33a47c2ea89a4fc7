// Package lab runs a program on a pretend host that is linked to a pretend
// internet and to nothing else. Both are throw-away namespaces, so the real
// machine's network, /run and /etc are never changed.
//
// The program starts three times: outside, to prepare a folder and remove it
// afterwards; as the lab's PID 1, whose end kills all that is left; and as the
// lab's host, where it serves the internet and does its work.
package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
)

const (
	phaseVariable = "POSTERN_LAB_PHASE"
	dirVariable   = "POSTERN_LAB_DIR"
	systemPath    = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// Lab is the running lab, as seen from its host.
type Lab struct {
	Dir     string // removed with the lab; every user may enter it
	Postern string // the binary under test: a copy of $POSTERN, or else a fresh build
	DNS     *DNS
	Web     *Web
}

// Main calls work on the lab's host and exits with its status. Call it first
// in main or TestMain. It needs root.
func Main(work func(*Lab) int) {
	var status int
	var err error
	switch os.Getenv(phaseVariable) {
	case "init":
		status, err = beInit()
	case "host":
		status, err = beHost(work)
	default:
		status, err = enter()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		status = 1
	}
	os.Exit(status)
}

func enter() (int, error) {
	if os.Geteuid() != 0 {
		return 0, errors.New("creating namespaces needs root: use make test, make demo or make bench")
	}
	dir, err := os.MkdirTemp("/tmp", "postern-lab-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	bin := filepath.Join(dir, "bin")
	if err := errors.Join(os.Chmod(dir, 0o755), os.Mkdir(bin, 0o755), os.Chmod(bin, 0o755), install(filepath.Join(bin, "postern"))); err != nil {
		return 0, err
	}

	// The parent-death signal follows the thread that forked.
	runtime.LockOSThread()
	cmd := reexec("init", environment(dir))
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID,
		Pdeathsig:  syscall.SIGKILL,
	}
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("create namespaces: %w", err)
	}
	go func() {
		<-interrupts
		_ = cmd.Process.Kill() // fails only if it has ended
	}()
	if err := cmd.Wait(); cmd.ProcessState == nil {
		return 0, err
	}
	return Status(cmd.ProcessState.Sys().(syscall.WaitStatus)), nil
}

// install puts the binary where every user can run it, and where a rebuild
// does not change it halfway.
func install(path string) error {
	if given := os.Getenv("POSTERN"); given != "" {
		return run("", "install", "-m", "0755", given, path)
	}
	return run("", "go", "build", "-buildvcs=false", "-tags=netgo,osusergo", "-o", path, "github.com/postern/postern/cmd/postern")
}

// environment leaves out whatever would point clients or postern at the real
// machine: proxies, certificate paths, and sudo's record of its caller.
func environment(dir string) []string {
	env := []string{
		dirVariable + "=" + dir,
		"PATH=" + systemPath + ":" + os.Getenv("PATH"),
		"HOME=/root",
		"POSTERN_STORE=" + filepath.Join(dir, "store", "store.db"),
	}
	for _, v := range os.Environ() {
		if strings.HasPrefix(v, "GO") || strings.HasPrefix(v, "TERM=") {
			env = append(env, v)
		}
	}
	return env
}

func reexec(phase string, env []string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe")
	cmd.Args = os.Args
	cmd.Env = append([]string{}, env...)
	cmd.Env = append(cmd.Env, phaseVariable+"="+phase)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd
}

// beInit reaps orphans, which a killed runner leaves, until the work ends.
func beInit() (int, error) {
	if os.Getpid() != 1 {
		return 0, fmt.Errorf("%s is set outside a lab: unset it", phaseVariable)
	}
	if err := mountPrivateFiles(os.Getenv(dirVariable)); err != nil {
		return 0, err
	}
	cmd := reexec("host", os.Environ())
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		if pid == cmd.Process.Pid {
			return Status(status), nil
		}
		if err != nil && !errors.Is(err, syscall.EINTR) {
			return 0, err
		}
	}
}

func beHost(work func(*Lab) int) (int, error) {
	dir := os.Getenv(dirVariable)
	if os.Getppid() != 1 || dir == "" {
		return 0, fmt.Errorf("%s is set outside a lab: unset it", phaseVariable)
	}
	syscall.Umask(0o022)
	l := &Lab{Dir: dir, Postern: filepath.Join(dir, "bin", "postern"), DNS: newDNS()}
	if err := buildNetwork(); err != nil {
		return 0, err
	}
	var err error
	if l.Web, err = newWeb(dir); err != nil {
		return 0, err
	}
	if err := InInternet(func() error { return errors.Join(l.DNS.serve(), l.Web.serve(), serveStreams()) }); err != nil {
		return 0, err
	}
	return work(l), nil
}

// Status gives a process's end as a shell does: its exit code, or 128 plus its signal.
func Status(s syscall.WaitStatus) int {
	if s.Signaled() {
		return 128 + int(s.Signal())
	}
	return s.ExitStatus()
}

func run(stdin string, argv ...string) error {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin = strings.NewReader(stdin)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", strings.Join(argv, " "), err, out)
	}
	return nil
}
