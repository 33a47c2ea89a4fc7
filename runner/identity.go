package runner

import (
	"fmt"
	"os"
	"strings"

	"github.com/opencontainers/runc/libcontainer/configs"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/policy"
)

// mode is how the command comes to be its user.
type mode int

const (
	// direct: root starts the command as another user. No user namespace is needed.
	direct mode = iota
	// standIn: root starts the command as root. Even without capabilities that
	// would own /etc/shadow, so on the host it is a stand-in id that owns nothing.
	// The named paths are remapped, to make root's files there its own.
	standIn
	// rootless: an ordinary user, through a user namespace.
	rootless
)

// identity is who the command runs as.
type identity struct {
	account.Account
	// invoker is whose access the named paths are opened with.
	invoker account.Account
	mode    mode
	// uids and gids map the user namespace, if there is one.
	uids, gids []configs.IDMap
}

func identify(invoker account.Account, user string) (_ identity, err error) {
	who := identity{Account: invoker, invoker: invoker}
	if user != "" {
		if who.Account, err = account.Lookup(user); err != nil {
			return who, policy.Problem{Place: policy.Place{Path: "/user"}, Code: code.InvalidValue, Message: err.Error()}
		}
	}
	switch {
	case os.Geteuid() != 0:
		if invoker.UID != os.Geteuid() {
			return who, unsupported(fmt.Errorf("only root can make a call for %s", invoker.Name), "leave the call's Caller out")
		}
		if who.UID != invoker.UID || strings.Contains(user, ":") && who.GID != invoker.GID {
			return who, unsupported(fmt.Errorf("only root can run a command as %s", user), "run postern with sudo, or leave --user out")
		}
		who.Account, who.mode = invoker, rootless
		who.uids = []configs.IDMap{{HostID: int64(who.UID), Size: 1}}
		who.gids = []configs.IDMap{{HostID: int64(who.GID), Size: 1}}
	case who.UID == 0:
		who.mode = standIn
		if who.uids, err = standInMap("/proc/self/uid_map"); err == nil {
			who.gids, err = standInMap("/proc/self/gid_map")
		}
	}
	return who, err
}

// standInID lies between the ranges that systemd gives to containers and to
// foreign disks, and far above those of useradd and /etc/subuid.
const standInID = 2_000_000_000

// standInMap maps root to the stand-in, and the ids below that to themselves.
// Where postern itself has only a few ids, the last one stands in.
func standInMap(file string) ([]configs.IDMap, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, unsupported(err, "postern needs a kernel with user namespaces, and /proc")
	}
	var from, last int64
	for line := range strings.Lines(string(data)) {
		var first, outer, count int64
		if _, err := fmt.Sscan(line, &first, &outer, &count); err == nil && first <= standInID && first+count-1 > last {
			from, last = max(first, 1), min(first+count-1, standInID)
		}
	}
	if last == 0 {
		return nil, unsupported(fmt.Errorf("root is the only id in this user namespace (see %s)", file), "run postern outside it, with or without sudo")
	}
	ids := []configs.IDMap{{ContainerID: 0, HostID: last, Size: 1}}
	if from < last {
		ids = append(ids, configs.IDMap{ContainerID: from, HostID: from, Size: last - from})
	}
	return ids, nil
}

// hostUID is the command's user id as the host sees it.
func (who identity) hostUID() int {
	if who.mode == standIn {
		return int(who.uids[0].HostID)
	}
	return who.UID
}

// stageIDs are the command's ids while the sandbox is being set up.
func (who identity) stageIDs() (uid, gid int) {
	if who.mode == rootless {
		return 0, 0
	}
	return who.UID, who.GID
}

func (who identity) hostGID() int {
	if who.mode == standIn && who.GID == 0 {
		return int(who.gids[0].HostID)
	}
	return who.GID
}
