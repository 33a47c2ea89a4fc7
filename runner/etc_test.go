package runner

import "testing"

func TestEditsOfEtc(t *testing.T) {
	addUser := withEntry("passwd", 7, "new:x:7:7")
	for _, c := range []struct {
		edit       func(string) (string, bool)
		text, want string
	}{
		{hostsByDNS, "passwd: files\nhosts:  files mdns4 resolve dns\n", "passwd: files\nhosts: files dns\n"},
		{hostsByDNS, "hosts:   files  dns\n", "hosts:   files  dns\n"},
		{addUser, "old:x:70:7", "old:x:70:7\nnew:x:7:7\n"},
		{addUser, "#old:x:7:1\n", "#old:x:7:1\nnew:x:7:7\n"},
		{addUser, "old:x:7:1\n", "old:x:7:1\n"},
	} {
		if got, changed := c.edit(c.text); got != c.want || changed != (c.text != c.want) {
			t.Errorf("%q: got %q, %v", c.text, got, changed)
		}
	}
}
