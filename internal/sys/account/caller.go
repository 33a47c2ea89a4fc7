package account

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Caller is whom a request is made for. Code below the front ends uses this,
// and not the process's own user, folder, umask or variables.
type Caller struct {
	Account
	// Dir is where relative paths start. It is empty if the folder has been removed.
	Dir     string
	Umask   uint32
	Environ []string
	// Privileged says that the caller is root, or came through sudo.
	Privileged bool

	// isParent says that this process inherited the caller's working folder and umask.
	isParent bool
}

// CurrentCaller describes whoever started this process. After an error, only the Account is missing.
func CurrentCaller() (Caller, error) {
	invoker, err := Invoker()
	dir, _ := os.Getwd()
	return Caller{
		Account: invoker, Dir: dir, Umask: umask(), Environ: os.Environ(), Privileged: os.Geteuid() == 0, isParent: true,
	}, err
}

// umask reads /proc, because umask(2) would change the mask while other goroutines create files.
func umask() uint32 {
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, _ := bytes.Cut(status, []byte("Umask:\t"))
	digits, _, _ := bytes.Cut(rest, []byte("\n"))
	mask, err := strconv.ParseUint(string(digits), 8, 32)
	if err != nil {
		return 0o022
	}
	return uint32(mask)
}

// LookupEnv returns a variable's last setting.
func (c Caller) LookupEnv(name string) (string, bool) {
	for _, entry := range slices.Backward(c.Environ) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value, true
		}
	}
	return "", false
}

// StateDir returns the folder of the caller's default store and image cache.
func (c Caller) StateDir() string {
	if c.Privileged {
		return "/var/lib/postern"
	}
	state, _ := c.LookupEnv("XDG_STATE_HOME")
	if !filepath.IsAbs(state) {
		state = filepath.Join(c.Home, ".local/state")
	}
	return filepath.Join(state, "postern")
}

// Abs puts Dir before a relative path. It does not clean the result: after a
// link, only the file system knows where ".." leads.
func (c Caller) Abs(name string) (string, error) {
	switch {
	case filepath.IsAbs(name):
		return name, nil
	case c.Dir == "":
		return "", &os.PathError{Op: "find", Path: name, Err: errors.New("the working folder does not exist")}
	}
	return strings.TrimSuffix(c.Dir, "/") + "/" + strings.TrimPrefix(name, "./"), nil
}

// Path returns the path by which this process opens the caller's file, or "" if
// there is none. It stays relative if they share a working folder, so that the
// file opens even if the folders above cannot be searched.
func (c Caller) Path(name string) string {
	if c.isParent || name == "" {
		return name
	}
	path, _ := c.Abs(name)
	return path
}

// PhysicalAbs is Abs without the symbolic links that $PWD can put into Dir.
func (c Caller) PhysicalAbs(name string) (_ string, err error) {
	if c.isParent && !filepath.IsAbs(name) {
		if c.Dir, err = unix.Getwd(); err != nil {
			return "", err
		}
	}
	return c.Abs(name)
}

// FileMode is the mode to pass to open(2) when creating a file for the caller.
func (c Caller) FileMode() uint32 {
	if c.isParent {
		return 0o666 // the kernel applies the umask, or a default ACL in its place
	}
	return 0o666 &^ c.Umask
}
