// Package account finds out who invoked postern and who the command runs as.
package account

import (
	"cmp"
	"fmt"
	"os"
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
	} else if entry, ok := users().find(nameField, name); ok {
		a = from(entry)
	} else {
		return Account{}, fmt.Errorf("there is no user %q on this host", name)
	}
	if !hasGroup {
		a.Groups = groupsOf(a)
		return a, nil
	}
	if _, numeric := number(group); !numeric {
		entry, ok := groups().find(nameField, group)
		if !ok {
			return Account{}, fmt.Errorf("there is no group %q on this host", group)
		}
		group = entry[idField]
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
	if entry, ok := users().find(idField, strconv.Itoa(uid)); ok {
		return from(entry)
	}
	if strings.ContainsAny(fallbackName, ":/\n") || strings.HasPrefix(fallbackName, ".") || fallbackName == "root" {
		fallbackName = ""
	}
	name := cmp.Or(fallbackName, "user"+strconv.Itoa(uid))
	return Account{UID: uid, GID: uid, Name: name, Home: "/home/" + name}
}

func from(entry []string) Account {
	uid, _ := number(entry[idField])
	gid, ok := number(entry[userGroupField])
	if !ok {
		gid = uid // and not 0, which is root's group
	}
	return Account{UID: uid, GID: gid, Name: entry[nameField], Home: filepath.Join("/", entry[userHomeField])}
}

// groupsOf returns a's supplementary groups. A failed look-up gives none, which only takes access away.
func groupsOf(a Account) []int {
	if a.UID == 0 {
		return nil
	}
	gids := []int{a.GID}
	for _, id := range memberships(a.Name) {
		if gid, ok := number(id); ok && !slices.Contains(gids, gid) {
			gids = append(gids, gid)
		}
	}
	return gids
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
		own, err := unix.Getgroups()
		if err == nil {
			err = actAs(a.UID, a.GID, a.Groups)
		}
		if err != nil {
			done <- fmt.Errorf("act as user %s: %w", a.Name, err)
			return // the thread is still locked, so it exits with this goroutine
		}
		err = fn()
		restoreErr := actAs(os.Geteuid(), os.Getegid(), own)
		if restoreErr == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

// actAs changes the calling thread alone: these calls in x/sys, unlike those
// in package syscall, are not repeated on the other threads.
func actAs(uid, gid int, gids []int) error {
	if err := unix.Setgroups(gids); err != nil {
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
