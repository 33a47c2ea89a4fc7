package account

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Caller is whom a request is made for. Code below the front ends uses this,
// and not the process's own user, folder, umask or variables.
type Caller struct {
	Account
	// Dir is where relative paths start. It is empty if the folder has been removed.
	Dir     string
	Umask   uint32
	Environ []string
}

// CurrentCaller describes whoever started this process.
func CurrentCaller() (Caller, error) {
	invoker, err := Invoker()
	dir, _ := os.Getwd()
	return Caller{Account: invoker, Dir: dir, Umask: umask(), Environ: os.Environ()}, err
}

// umask reads the process's without setting it, as other goroutines make files.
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
