package runner

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sandbox/container"
	"github.com/postern/postern/internal/sys/account"
)

// etcFiles returns the host's files that the sandbox has its own version of: those of /etc, and toolchains' settings.
func (r *run) etcFiles(resolvConf []byte) map[string][]byte {
	files := map[string][]byte{
		"/etc/resolv.conf": resolvConf,
		// The host's own entries come through the resolver, which filters them.
		"/etc/hosts": []byte("127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n127.0.1.1 " + hostname + "\n"),
	}
	if r.hasRoot() {
		maps.Copy(files, r.root.etc)
		r.addPackageSettings(files)
		return files
	}
	if _, err := os.Lstat("/etc/resolv.conf"); err != nil {
		r.warn(code.HostUnsupported, "create it, even empty",
			"names will not resolve: the host has no /etc/resolv.conf to put the sandbox's over")
	}
	// The copy is world-readable, so its source must be visible and world-readable too.
	edit := func(name string, change func(text string) (string, bool)) {
		data, err := os.ReadFile(name)
		if err != nil {
			return
		}
		text, changed := change(string(data))
		if !changed {
			return
		}
		if info, err := os.Stat(name); err == nil && info.Mode()&0o004 != 0 && r.layout.Shows(name) {
			files[name] = []byte(text)
		}
	}
	edit("/etc/nsswitch.conf", hostsByDNS)
	// ssh, git and psql refuse to work for a user that they cannot look up, and
	// directory services are out of reach.
	who := r.who
	edit("/etc/passwd", withEntry("passwd", who.UID, fmt.Sprintf("%s:x:%d:%d::%s:/bin/sh", who.Name, who.UID, who.GID, r.layout.Home)))
	edit("/etc/group", withEntry("group", who.GID, fmt.Sprintf("%s:x:%d:", who.Name, who.GID)))
	if who.Mode != container.Direct {
		// In a user namespace root's files seem to be nobody's, and ssh refuses
		// such an include. A copy belongs to the user.
		includes, _ := filepath.Glob("/etc/ssh/ssh_config.d/*.conf")
		for _, name := range includes {
			edit(name, func(text string) (string, bool) { return text, true })
		}
	}
	maps.Copy(files, r.toolchains.covers)
	return files
}

// hostsByDNS drops the name services, such as systemd's, that are not inside.
func hostsByDNS(nsswitch string) (string, bool) {
	lines := strings.Split(nsswitch, "\n")
	for n, line := range lines {
		sources, found := strings.CutPrefix(strings.TrimSpace(line), "hosts:")
		if found && !slices.Equal(strings.Fields(sources), []string{"files", "dns"}) {
			lines[n] = "hosts: files dns"
			return strings.Join(lines, "\n"), true
		}
	}
	return nsswitch, false
}

// withEntry adds entry to a passwd or group file that has none for id.
func withEntry(database string, id int, entry string) func(string) (string, bool) {
	return func(text string) (string, bool) {
		if account.HasEntry(database, text, id) {
			return text, false
		}
		return strings.TrimRight(text, "\n") + "\n" + entry + "\n", true
	}
}
