package account

import (
	"slices"
	"testing"
)

func TestEntriesAreTheLinesWithAnID(t *testing.T) {
	const text = "# old:x:5:5::/:/bin/sh\n\n+::::::\n+nis:x:6:6::/:\nshort:x:7\n:x:8:8::/:\nword:x:one:1::/:\nlast:x:4294967295:1::/:\n" +
		"  ann:x:1000:100:Ann:/home/ann:/bin/sh\r\nlarge:x:4000000000:1::/home/large"
	var names []string
	for entry := range users().entries(text) {
		names = append(names, entry[nameField])
	}
	if want := []string{"ann", "large"}; !slices.Equal(names, want) {
		t.Errorf("got %q, want %q", names, want)
	}
}

func TestDirectoriesAreAskedOnlyIfTheHostHasSome(t *testing.T) {
	for _, c := range []struct {
		settings      string
		passwd, group bool
	}{
		{"", false, false},
		{"passwd:   files\ngroup:\tfiles # sss\n# passwd: ldap\nhosts: files dns\n", false, false},
		{"passwd: files sss\ngroup: files\n", true, false},
		{"passwd: compat\r\n group : files [SUCCESS=merge] systemd\r\n", true, true},
		{"group: files\ninitgroups: files ldap", false, true},
	} {
		if passwd, group := usesDirectories(c.settings, "passwd"), usesDirectories(c.settings, "group"); passwd != c.passwd || group != c.group {
			t.Errorf("%q: got %v and %v, want %v and %v", c.settings, passwd, group, c.passwd, c.group)
		}
	}
}
