package account

import (
	"slices"
	"testing"
)

func TestEntriesAreTheLinesWithTheirIDs(t *testing.T) {
	const text = "# old:x:5:5::/:/bin/sh\n\n+::::::\n+nis:x:6:6::/:\nalone:x:7\n:x:8:8::/:\nword:x:one:1::/:\nlast:x:4294967295:1::/:\n" +
		"  ann:x:1000:100:Ann:/home/ann:/bin/sh\r\nshort:x:9:9\nlarge:x:4000000000:1::/home/large"
	for database, want := range map[string][]string{"passwd": {"ann", "short", "large"}, "group": {"alone", "ann", "short", "large"}} {
		var names []string
		for e := range entries(database, text) {
			names = append(names, e[nameField])
		}
		if !slices.Equal(names, want) {
			t.Errorf("%s: got %q, want %q", database, names, want)
		}
	}
}

func TestWhenTheLocalFileIsEnough(t *testing.T) {
	for settings, want := range map[string]struct{ first, only bool }{
		"": {true, true},
		"passwd:\tfiles # sss\r\n# passwd: ldap\ngroup: sss\n": {true, true},
		"passwd files sss":                       {true, false},
		" passwd : sss files":                    {false, false},
		"passwd: compat":                         {false, false},
		"passwd: files [SUCCESS=continue] ldap ": {false, false},
	} {
		order := sources(settings, "passwd")
		if first, only := startsWithFiles(order), onlyFiles(order); first != want.first || only != want.only {
			t.Errorf("%q: got %v and %v, want %+v", settings, first, only, want)
		}
	}
}
