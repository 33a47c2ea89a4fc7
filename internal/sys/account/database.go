package account

// This file reads the user and group databases. Package os/user does not: in a statically
// linked program it knows only the files in /etc, and takes a missing user's name from $USER.

import (
	"context"
	"iter"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// The fields that /etc/passwd and /etc/group share, and then those of each.
const (
	nameField = 0
	idField   = 2

	userGroupField = 3
	userHomeField  = 5
	membersField   = 3
)

// database is "passwd" or "group", with the number of fields that its entries need.
type database struct {
	name   string
	fields int
}

func users() database  { return database{"passwd", userHomeField + 1} }
func groups() database { return database{"group", idField + 1} }

// find returns the first entry that has key as its name or id. The local file comes first, as in most hosts' settings.
func (d database) find(field int, key string) ([]string, bool) {
	for entry := range d.entries(d.local()) {
		if entry[field] == key {
			return entry, true
		}
	}
	// A directory can answer with another spelling of the name.
	for entry := range d.entries(d.askDirectories(d.name, key)) {
		return entry, true
	}
	return nil, false
}

// memberships returns the ids of the groups that list user as a member. One can come twice.
func memberships(user string) []string {
	var ids []string
	for entry := range groups().entries(groups().local()) {
		if len(entry) > membersField && slices.Contains(strings.Split(strings.ReplaceAll(entry[membersField], ", ", ","), ","), user) {
			ids = append(ids, entry[idField])
		}
	}
	return append(ids, strings.Fields(strings.TrimPrefix(groups().askDirectories("initgroups", user), user))...)
}

func (d database) local() string {
	text, _ := os.ReadFile("/etc/" + d.name) // A container need not have it.
	return string(text)
}

// entries leaves out comments, the "+" and "-" lines of NIS, and whatever has no id.
func (d database) entries(text string) iter.Seq[[]string] {
	return func(yield func([]string) bool) {
		for line := range strings.Lines(text) {
			entry := strings.Split(strings.TrimSpace(line), ":")
			if len(entry) < d.fields || entry[nameField] == "" || strings.ContainsAny(entry[nameField][:1], "#+-") {
				continue
			}
			if _, ok := number(entry[idField]); ok && !yield(entry) {
				return
			}
		}
	}
}

// askDirectories has getent query LDAP, SSSD or whatever else the host uses for d. A failure gives no text.
func (d database) askDirectories(query, key string) string {
	if settings, _ := os.ReadFile("/etc/nsswitch.conf"); !usesDirectories(string(settings), d.name) {
		return ""
	}
	// The path is fixed, as a folder of PATH can be one that a command has written to.
	answer, _ := exec.CommandContext(context.Background(), "/usr/bin/getent", query, "--", key).Output()
	return string(answer)
}

// usesDirectories reports whether nsswitch.conf has a source other than the local file for a database.
func usesDirectories(settings, database string) bool {
	for line := range strings.Lines(settings) {
		line, _, _ = strings.Cut(line, "#")
		name, sources, _ := strings.Cut(line, ":")
		name = strings.TrimSpace(name)
		if (name == database || name == "initgroups" && database == "group") && strings.TrimSpace(sources) != "files" {
			return true
		}
	}
	return false
}
