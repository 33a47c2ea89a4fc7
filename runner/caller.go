package runner

import "github.com/postern/postern/internal/sys/account"

// Caller is whom a call is made for. The named paths are opened with that user's
// access, and the command runs as that user unless the policy names another.
// Only a program that runs as root can act for another user.
type Caller struct {
	Name, Home string
	UID, GID   int
	Groups     []int
	// Dir is where relative paths start, and where the command does if it is visible.
	Dir string
	// Umask is the command's.
	Umask uint32
}

// identifyCaller resolves the call's defaults, which are this process's own.
func identifyCaller(call Call) (caller account.Caller, err error) {
	if c := call.Caller; c == nil {
		caller, err = account.CurrentCaller()
	} else {
		caller.Account = account.Account{Name: c.Name, Home: c.Home, UID: c.UID, GID: c.GID, Groups: c.Groups}
		caller.Dir, caller.Umask = c.Dir, c.Umask
	}
	if call.Environ != nil {
		caller.Environ = call.Environ
	}
	return caller, err
}
