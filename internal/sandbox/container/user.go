package container

import (
	"fmt"
	"os"

	"github.com/moby/sys/user"
	"github.com/opencontainers/runc/libcontainer/configs"

	"github.com/postern/postern/internal/sys/account"
)

// Mode is how the command gets its user id.
type Mode int

const (
	// Direct: root starts the command as another user. No user namespace is needed.
	Direct Mode = iota
	// MappedRoot: root starts the command as root. Even without capabilities, that
	// would own /etc/shadow, so a user namespace maps it to a host id that owns
	// nothing. The named paths are idmapped, so that root's files there are its own.
	MappedRoot
	// Rootless: an ordinary user starts the command, through a user namespace.
	Rootless
)

// User is who a container's command runs as.
type User struct {
	account.Account
	Mode Mode
	// uids and gids map the user namespace, if there is one.
	uids, gids []configs.IDMap
}

// UserFor chooses the mode. Without root, the account must be this process's own,
// or root's, which then stands for it.
func UserFor(a account.Account) (u User, err error) {
	u.Account = a
	switch {
	case os.Geteuid() != 0:
		u.Mode = Rootless
		if a.UID == 0 {
			a.UID, a.GID = os.Geteuid(), os.Getegid()
		}
		u.uids = []configs.IDMap{{HostID: int64(a.UID), Size: 1}}
		u.gids = []configs.IDMap{{HostID: int64(a.GID), Size: 1}}
	case a.UID == 0:
		u.Mode = MappedRoot
		if u.uids, err = mapRoot("/proc/self/uid_map"); err == nil {
			u.gids, err = mapRoot("/proc/self/gid_map")
		}
	}
	return u, err
}

// mappedRootID lies between the ranges that systemd gives to containers and to
// foreign disks, and far above those of useradd and /etc/subuid.
const mappedRootID = 2_000_000_000

// mapRoot maps root to mappedRootID, and the ids below that to themselves. If
// file, which is postern's own id map, has fewer ids, root gets the last one.
func mapRoot(file string) ([]configs.IDMap, error) {
	own, err := user.ParseIDMapFile(file)
	if err != nil {
		return nil, unsupported(err, "postern needs a kernel with user namespaces, and /proc")
	}
	var from, last int64
	for _, ids := range own {
		if end := ids.ID + ids.Count - 1; ids.ID <= mappedRootID && end > last {
			from, last = max(ids.ID, 1), min(end, mappedRootID)
		}
	}
	if last == 0 {
		return nil, unsupported(fmt.Errorf("root is the only id in this user namespace (see %s)", file),
			"run postern outside it, with or without sudo")
	}
	ids := []configs.IDMap{{ContainerID: 0, HostID: last, Size: 1}}
	if from < last {
		ids = append(ids, configs.IDMap{ContainerID: from, HostID: from, Size: last - from})
	}
	return ids, nil
}

// OnHost returns the account with the ids that the host sees for the command.
func (u User) OnHost() account.Account {
	a := account.Account{Name: u.Name, UID: u.UID, GID: u.GID}
	if u.Mode != Direct {
		a.UID = int(u.uids[0].HostID)
	}
	if u.Mode == Rootless || u.Mode == MappedRoot && u.GID == 0 {
		a.GID = int(u.gids[0].HostID)
	}
	return a
}

// stageIDs are the command's ids until PID 1 runs. Without root only one id can
// be mapped, and libcontainer needs it to be 0.
func (u User) stageIDs() (uid, gid int) {
	if u.Mode == Rootless {
		return 0, 0
	}
	return u.UID, u.GID
}
