// Package account finds out who invoked postern and who the command runs as.
package account

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Account is a user of the host. It need not be in the user database.
type Account struct {
	UID, GID int
	Groups   []int
	Name     string
	Home     string
}

// Invoker returns whoever started postern: under sudo, the user who called sudo.
func Invoker() (Account, error) {
	if uid := os.Getenv("SUDO_UID"); os.Geteuid() == 0 && uid != "" && uid != "0" {
		return sudoer(uid, os.Getenv("SUDO_GID"))
	}
	self, err := byID(os.Geteuid(), os.Getenv("USER"))
	if err != nil {
		return Account{}, err
	}
	self.GID = os.Getegid()
	if home := os.Getenv("HOME"); filepath.IsAbs(home) {
		self.Home = filepath.Clean(home)
	}
	return self, nil
}

func sudoer(uidText, gidText string) (Account, error) {
	uid, ok := number(uidText)
	if !ok {
		return Account{}, fmt.Errorf("SUDO_UID is %q, which is not a user id", uidText)
	}
	a, err := byID(uid, os.Getenv("SUDO_USER"))
	if err != nil {
		return Account{}, err
	}
	if gidText != "" {
		if a.GID, ok = number(gidText); !ok {
			return Account{}, fmt.Errorf("SUDO_GID is %q, which is not a group id", gidText)
		}
	}
	return a.withGroups()
}

// Lookup returns the account for USER[:GROUP], by names or by numbers. Naming a
// group leaves the user in that group alone.
func Lookup(spec string) (Account, error) {
	name, group, hasGroup := strings.Cut(spec, ":")
	a, err := byNameOrID(name)
	if err != nil {
		return Account{}, err
	} else if !hasGroup {
		return a.withGroups()
	}
	if _, numeric := number(group); !numeric {
		g, err := hostDatabase().groupByName(group)
		if g == nil {
			return Account{}, cmp.Or(err, fmt.Errorf("there is no group %q on this host", group))
		}
		group = g.Gid
	}
	a.GID, _ = number(group)
	return a, nil
}

func byNameOrID(name string) (Account, error) {
	if uid, ok := number(name); ok {
		return byID(uid, "")
	}
	u, err := hostDatabase().userByName(name)
	if u == nil {
		return Account{}, cmp.Or(err, fmt.Errorf("there is no user %q on this host", name))
	}
	return from(u), nil
}

// number parses a user or group id. It refuses 2^32-1, which the kernel reads as "leave unchanged".
func number(text string) (int, bool) {
	n, err := strconv.ParseUint(text, 10, 32)
	return int(n), err == nil && n != 1<<32-1
}

func byID(uid int, fallbackName string) (Account, error) {
	if u, err := hostDatabase().userByID(strconv.Itoa(uid)); err != nil {
		return Account{}, err
	} else if u != nil {
		return from(u), nil
	}
	if strings.ContainsAny(fallbackName, ":/\n") || strings.HasPrefix(fallbackName, ".") || fallbackName == "root" {
		fallbackName = ""
	}
	name := cmp.Or(fallbackName, "user"+strconv.Itoa(uid))
	return Account{UID: uid, GID: uid, Name: name, Home: "/home/" + name}, nil
}

func from(u *user.User) Account {
	uid, _ := number(u.Uid)
	gid, _ := number(u.Gid)
	return Account{UID: uid, GID: gid, Name: u.Username, Home: filepath.Join("/", u.HomeDir)}
}

// withGroups adds a's supplementary groups. Root gets none.
func (a Account) withGroups() (Account, error) {
	if a.UID == 0 {
		return a, nil
	}
	ids, err := hostDatabase().groupIDs(a.Name, strconv.Itoa(a.GID))
	if err != nil {
		return Account{}, err
	}
	a.Groups = []int{a.GID}
	for _, id := range ids {
		if gid, ok := number(id); ok && !slices.Contains(a.Groups, gid) {
			a.Groups = append(a.Groups, gid)
		}
	}
	return a, nil
}

// Do runs fn with a's access to files, on a thread of its own if a is not the
// process's user. Goroutines that fn starts do not share that access.
func (a Account) Do(fn func() error) error {
	if a.UID == os.Geteuid() {
		return fn()
	}
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		groups, err := unix.Getgroups()
		if err == nil {
			err = actAs(a.UID, a.GID, a.Groups)
		}
		if err != nil {
			done <- fmt.Errorf("act as user %s: %w", a.Name, err)
			return // the thread is still locked, so it exits with this goroutine
		}
		err = fn()
		restoreErr := actAs(os.Geteuid(), os.Getegid(), groups)
		if restoreErr == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

// actAs changes the calling thread alone: these calls in x/sys, unlike those
// in package syscall, are not repeated on the other threads.
func actAs(uid, gid int, groups []int) error {
	if err := unix.Setgroups(groups); err != nil {
		return err
	}
	_, _ = unix.SetfsgidRetGid(gid)
	_, _ = unix.SetfsuidRetUid(uid)
	// Neither call reports failure; an invalid id asks for the current one.
	nowGID, _ := unix.SetfsgidRetGid(-1)
	nowUID, _ := unix.SetfsuidRetUid(-1)
	if uint32(nowUID) != uint32(uid) || uint32(nowGID) != uint32(gid) {
		return unix.EPERM
	}
	return nil
}
