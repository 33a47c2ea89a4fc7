package account

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"os/exec"
	"os/user"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// getent is the database of a statically linked program. It runs the program of that name if
// nsswitch.conf has a source other than the files in /etc, and otherwise spares a start that cost.
type getent struct{}

// getentPath is fixed, as a folder of PATH can be one that a command has written to.
const getentPath = "/usr/bin/getent"

// getentTime bounds the wait for a directory service, which cancelling a run does not end.
const getentTime = 10 * time.Second

// entry is a line of /etc/passwd or /etc/group. A field that the line lacks is empty.
type entry [7]string

// The fields that both files have, and then those of each.
const (
	nameField = 0
	idField   = 2

	userGroupField = 3
	userHomeField  = 5
	membersField   = 3
)

func (e entry) id() int {
	id, _ := number(e[idField])
	return id
}

// HasEntry reports whether text, which is that of /etc/passwd or /etc/group, has an entry for id.
func HasEntry(database, text string, id int) bool {
	return slices.ContainsFunc(slices.Collect(entries(database, text)), func(e entry) bool { return e.id() == id })
}

func (getent) userByName(name string) (*user.User, error) { return asUser(findName("passwd", name)) }

func (getent) userByID(uid string) (*user.User, error) {
	wanted, _ := number(uid)
	return asUser(find("passwd", uid, func(e entry) bool { return e.id() == wanted }))
}

func asUser(e *entry, err error) (*user.User, error) {
	if e == nil {
		return nil, err
	}
	return &user.User{Username: e[nameField], Uid: e[idField], Gid: e[userGroupField], HomeDir: e[userHomeField]}, nil
}

func (getent) groupByName(name string) (*user.Group, error) {
	e, err := findName("group", name)
	if e == nil {
		return nil, err
	}
	return &user.Group{Name: e[nameField], Gid: e[idField]}, nil
}

func (getent) groupIDs(name, _ string) (ids []string, err error) {
	settings, err := readLocal("nsswitch.conf")
	if err != nil {
		return nil, err
	}
	if !onlyFiles(sources(settings, "group")) || !onlyFiles(sources(settings, "initgroups")) {
		answer, err := ask("initgroups", name)
		return strings.Fields(strings.TrimPrefix(answer, name)), err
	}
	isUser := func(member string) bool { return strings.TrimLeft(member, " \t") == name }
	groups, err := readLocal("group")
	for e := range entries("group", groups) {
		if slices.ContainsFunc(strings.Split(e[membersField], ","), isUser) {
			ids = append(ids, e[idField])
		}
	}
	return ids, err
}

func findName(database, name string) (*entry, error) {
	// The program would take a number for an id, and 4294967296 for root's.
	if strings.TrimRight(strings.TrimLeft(name, "+- \t\n\v\f\r"), "0123456789") == "" {
		return nil, nil
	}
	return find(database, name, func(e entry) bool { return e[nameField] == name })
}

// find does not compare a directory's answer with key, as that can spell a name in another way.
func find(database, key string, matches func(entry) bool) (*entry, error) {
	settings, err := readLocal("nsswitch.conf")
	if err != nil {
		return nil, err
	}
	order := sources(settings, database)
	if startsWithFiles(order) {
		local, err := readLocal(database)
		if err != nil {
			return nil, err
		}
		for e := range entries(database, local) {
			if matches(e) {
				return &e, nil
			}
		}
	}
	if onlyFiles(order) {
		return nil, nil
	}
	answer, err := ask(database, key)
	for e := range entries(database, answer) {
		return &e, err
	}
	return nil, err
}

// readLocal takes a file that is missing or forbidden for an empty one, as the C library does.
func readLocal(name string) (string, error) {
	text, err := os.ReadFile("/etc/" + name)
	if err != nil && !errors.Is(err, os.ErrNotExist) && !errors.Is(err, os.ErrPermission) {
		return "", fmt.Errorf("cannot look up users and groups: %w", err)
	}
	return string(text), nil
}

func ask(database, key string) (string, error) {
	const notFound = 2
	ctx, cancel := context.WithTimeout(context.Background(), getentTime)
	defer cancel()
	cmd := exec.CommandContext(ctx, getentPath, database, "--", key)
	cmd.WaitDelay, cmd.SysProcAttr = time.Second, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	runtime.LockOSThread() // The kernel sends that signal when this thread exits.
	defer runtime.UnlockOSThread()
	answer, err := cmd.Output()
	exit, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case err == nil, exited && exit.ExitCode() == notFound:
		return string(answer), nil
	case ctx.Err() != nil:
		return "", fmt.Errorf("cannot look up %q: %s gave no answer in %v; check the sources in /etc/nsswitch.conf", key, getentPath, getentTime)
	case exited && len(exit.Stderr) > 0:
		err = fmt.Errorf("%w: %.200q", err, bytes.TrimSpace(exit.Stderr))
	}
	return "", fmt.Errorf("cannot look up %q with %s: %w; mend that program, or use a postern from go install, which needs none",
		key, getentPath, err)
}

// entries leaves out comments, the "+" and "-" lines of NIS, and lines without their ids.
func entries(database, text string) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		for line := range strings.SplitSeq(text, "\n") {
			var e entry
			copy(e[:], strings.Split(strings.TrimLeft(line, " \t"), ":"))
			_, hasID := number(e[idField])
			_, hasGroup := number(e[userGroupField])
			named := e[nameField] != "" && !strings.ContainsAny(e[nameField][:1], "#+-")
			if named && hasID && (hasGroup || database == "group") && !yield(e) {
				return
			}
		}
	}
}

// sources returns the words that nsswitch.conf has for a database.
func sources(settings, database string) (words []string) {
	for line := range strings.Lines(settings) {
		line, _, _ = strings.Cut(line, "#")
		if all := strings.Fields(strings.Replace(line, ":", " ", 1)); len(all) > 0 && all[0] == database {
			words = all[1:]
		}
	}
	return words
}

func onlyFiles(sources []string) bool { return len(sources) <= 1 && startsWithFiles(sources) }

// startsWithFiles reports whether an entry of the local file is the answer. An action in brackets can say otherwise.
func startsWithFiles(sources []string) bool {
	return len(sources) == 0 || sources[0] == "files" && (len(sources) == 1 || !strings.HasPrefix(sources[1], "["))
}
