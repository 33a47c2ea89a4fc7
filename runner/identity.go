package runner

import (
	"fmt"
	"os"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sandbox/container"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/policy"
)

// identity is who the command runs as.
type identity struct {
	container.User
	// invoker is the user whose access the named paths are opened with.
	invoker account.Account
}

// isInvoker reports whether the files that the command makes belong to the invoker on the host.
func (who identity) isInvoker() bool {
	return who.UID == who.invoker.UID || who.Mode == container.Rootless
}

// identify resolves the policy's user, which is USER[:GROUP] or empty for the invoker. In an
// image or a rootfs anyone can be root, who without privilege is the invoker on the host.
func identify(invoker account.Account, user string, hasRoot bool) (who identity, err error) {
	who.invoker = invoker
	wanted := invoker
	if user != "" {
		if wanted, err = account.Lookup(user); err != nil {
			return who, policy.Problem{Place: policy.Place{Path: "/user"}, Code: code.InvalidValue, Message: err.Error()}
		}
	}
	switch {
	case os.Geteuid() == 0:
	case invoker.UID != os.Geteuid():
		return who, unsupported(fmt.Errorf("only root can make a call for %s", invoker.Name), "leave the call's Caller out")
	case wanted.UID == 0 && hasRoot:
	case wanted.UID != invoker.UID || strings.Contains(user, ":") && wanted.GID != invoker.GID:
		return who, unsupported(fmt.Errorf("only root can run a command as %s", user), "run postern with sudo, or leave --user out")
	default:
		wanted = invoker
	}
	who.User, err = container.UserFor(wanted)
	return who, err
}
