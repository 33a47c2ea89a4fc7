package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sandbox/rootfs"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/policy"
)

// asInvoker opens the command line's files with the access of whoever called sudo.
func asInvoker(work func() error) error {
	invoker, err := account.Invoker()
	if err != nil {
		return err
	}
	return invoker.Do(work)
}

// descriptorNamed returns N for /dev/fd/N and its other spellings.
func descriptorNamed(name string) (int, bool) {
	for fd, standard := range []string{"/dev/stdin", "/dev/stdout", "/dev/stderr"} {
		if name == standard || name == "-" && fd == 0 {
			return fd, true
		}
	}
	for _, prefix := range []string{"/dev/fd/", "/proc/self/fd/"} {
		if number, ok := strings.CutPrefix(name, prefix); ok {
			fd, err := strconv.ParseUint(number, 10, 31)
			return int(fd), err == nil
		}
	}
	return 0, false
}

// inherited copies the descriptor rather than opening its path, which fails for
// a socket, and for a pipe of another user's.
func inherited(fd int, name string, wrongMode int) (*os.File, error) {
	// One that closes on exec did not come through one: it is postern's own.
	if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err != nil || flags&unix.FD_CLOEXEC != 0 {
		return nil, errors.New("postern was not given that descriptor (sudo closes all but the first three)")
	}
	if flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0); flags&unix.O_ACCMODE == wrongMode {
		return nil, errors.New("the descriptor is open in the other direction")
	}
	duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(duplicate), name), nil
}

// readSource reads a policy or a file like one. It reads one byte past the
// size limit, for admission to refuse.
func readSource(name string) (policy.Source, error) { return readUpTo(name, document.MaxSize+1) }

func readUpTo(name string, limit int64) (policy.Source, error) {
	source := policy.Source{Name: name}
	source.Dir, _ = os.Getwd() // without one, admission refuses relative paths
	var file *os.File
	var err error
	fd, isDescriptor := descriptorNamed(name)
	if isDescriptor {
		file, err = inherited(fd, name, unix.O_WRONLY)
	} else {
		err = asInvoker(func() (err error) { file, err = os.Open(name); return err })
	}
	var info os.FileInfo
	if err == nil {
		defer file.Close()
		if source.Data, err = io.ReadAll(io.LimitReader(file, limit)); err == nil {
			info, err = file.Stat()
		}
	}
	if err != nil {
		return source, fileProblem("read", name, err)
	}
	if info.Mode().IsRegular() && !isDescriptor && (filepath.IsAbs(name) || source.Dir != "") {
		// Not filepath.Dir, which cleans: after a link, only the host knows where ".." leads.
		dir, _ := filepath.Split(name)
		if !filepath.IsAbs(dir) {
			dir = source.Dir + "/" + dir
		}
		source.Dir = dir
	}
	return source, nil
}

// filesBehind returns the regular files that names, or the descriptors that they
// name, refer to. One that cannot be examined stays, for the runner to refuse.
func filesBehind(names ...string) []string {
	var files []string
	for _, name := range names {
		if fd, ok := descriptorNamed(name); ok {
			name = "/proc/self/fd/" + strconv.Itoa(fd)
			if target, err := os.Readlink(name); err == nil {
				name = target
			}
		}
		if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() || err != nil && !errors.Is(err, os.ErrNotExist) {
			files = append(files, name)
		}
	}
	return files
}

// createOutput opens a file for postern to write. View is as for fs.Output.
func createOutput(name string, view *fs.Request) (file *os.File, err error) {
	if fd, ok := descriptorNamed(name); ok {
		file, err = inherited(fd, name, unix.O_RDONLY)
	} else {
		err = asInvoker(func() (err error) { file, err = createExact(name, view); return err })
	}
	if err != nil {
		return nil, fileProblem("write", name, err)
	}
	return file, nil
}

func createExact(name string, view *fs.Request) (*os.File, error) {
	if !filepath.IsAbs(name) {
		here, err := unix.Getwd()
		if err != nil {
			return nil, err
		}
		name = here + "/" + name
	}
	name, exposed, err := fs.Output(rootfs.Host{}, view, name)
	if err != nil {
		return nil, err
	}
	flags := unix.O_WRONLY | unix.O_CREAT | unix.O_NOCTTY
	if exposed {
		flags |= unix.O_NONBLOCK // a command could have left a FIFO that nobody reads
	}
	file, err := rootfs.OpenExact(name, flags, 0o666)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return file, err
	}
	if errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		file.Close()
		return nil, errors.New("another run is writing it")
	}
	return file, file.Truncate(0)
}

func fileProblem(verb, name string, err error) policy.Problem {
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		err = pathErr.Err
	}
	return policy.Problem{Code: code.PathNotFound, Message: fmt.Sprintf("cannot %s %s: %v", verb, name, err)}
}

// sameFile reports whether two names are, or are about to be, one regular file.
func sameFile(a, b string) bool {
	_, aIsDescriptor := descriptorNamed(a)
	_, bIsDescriptor := descriptorNamed(b)
	if a == "" || b == "" || aIsDescriptor && bIsDescriptor {
		return false
	}
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	if errA != nil || errB != nil {
		return filepath.Clean(a) == filepath.Clean(b)
	}
	return first.Mode().IsRegular() && os.SameFile(first, second)
}
