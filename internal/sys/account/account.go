// Package account finds out who invoked postern and who the command runs as.
package account

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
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
	self := byID(os.Geteuid(), os.Getenv("USER"))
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
	a := byID(uid, os.Getenv("SUDO_USER"))
	if gidText != "" {
		if a.GID, ok = number(gidText); !ok {
			return Account{}, fmt.Errorf("SUDO_GID is %q, which is not a group id", gidText)
		}
	}
	a.Groups = groupsOf(a)
	return a, nil
}

// Lookup returns the account for USER[:GROUP], by names or by numbers. Naming a
// group leaves the user in that group alone.
func Lookup(spec string) (Account, error) {
	name, group, hasGroup := strings.Cut(spec, ":")
	var a Account
	if uid, ok := number(name); ok {
		a = byID(uid, "")
	} else if u, err := user.Lookup(name); err == nil {
		a = from(u)
	} else {
		return Account{}, fmt.Errorf("there is no user %q on this host", name)
	}
	if !hasGroup {
		a.Groups = groupsOf(a)
		return a, nil
	}
	if _, numeric := number(group); !numeric {
		g, err := user.LookupGroup(group)
		if err != nil {
			return Account{}, fmt.Errorf("there is no group %q on this host", group)
		}
		group = g.Gid
	}
	a.GID, _ = number(group)
	return a, nil
}

// number parses a user or group id. It refuses 2^32-1, which the kernel reads as "leave unchanged".
func number(text string) (int, bool) {
	n, err := strconv.ParseUint(text, 10, 32)
	return int(n), err == nil && n != 1<<32-1
}

func byID(uid int, fallbackName string) Account {
	if u, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		return from(u)
	}
	if strings.ContainsAny(fallbackName, ":/\n") || strings.HasPrefix(fallbackName, ".") || fallbackName == "root" {
		fallbackName = ""
	}
	name := cmp.Or(fallbackName, "user"+strconv.Itoa(uid))
	return Account{UID: uid, GID: uid, Name: name, Home: "/home/" + name}
}

func from(u *user.User) Account {
	uid, _ := number(u.Uid)
	gid, _ := number(u.Gid)
	return Account{UID: uid, GID: gid, Name: u.Username, Home: filepath.Join("/", u.HomeDir)}
}

// groupsOf returns a's supplementary groups. A failed look-up gives none, which only takes access away.
func groupsOf(a Account) []int {
	if a.UID == 0 {
		return nil
	}
	ids, _ := (&user.User{Username: a.Name, Gid: strconv.Itoa(a.GID)}).GroupIds()
	var groups []int
	for _, id := range ids {
		if gid, ok := number(id); ok {
			groups = append(groups, gid)
		}
	}
	return groups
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
