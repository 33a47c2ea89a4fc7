//go:build integration

package sandbox

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// withDirectory has the C library's extrausers module stand in for LDAP or SSSD.
// The user is in one of its groups and in a local one, and the local user nobody is in one of its groups.
const withDirectory = `
	mount -t tmpfs directory /var/lib/extrausers
	echo remote:x:4242:4243::/home/far:/bin/sh >/var/lib/extrausers/passwd
	printf 'remotes:x:4243:\nteam:x:4244:other,remote,nobody\n' >/var/lib/extrausers/group
	(cat /etc/group; echo local:x:4245:other,remote) >group; mount --bind group /etc/group
	printf 'passwd: files %s\ngroup: files %s\n' "$SOURCE" "$SOURCE" >nsswitch; mount --bind nsswitch /etc/nsswitch.conf
`

func TestUsersAndGroupsOfADirectory(t *testing.T) {
	run := func(setup, flags string) harness.Outcome {
		argv := harness.RunArgv(flags, []string{"sh", "-c", `echo $USER $HOME $(id -u) $(id -G)`})
		return harness.New(t).PosternAfter(setup+withDirectory, argv[1:]...)
	}
	const on = "SOURCE=extrausers; "
	run(on, "--user remote").Prints("remote /home/far 4242 4243 4244 4245")
	run(on, "--user 4242").Prints("remote /home/far 4242 4243 4244 4245")
	run(on, "--user remote:team").Prints("remote /home/far 4242 4244")
	run(on, "--user nobody").Says(" 65534 65534 4244\n")
	run(on+"export SUDO_UID=4242 SUDO_GID=4243 SUDO_USER=misleading", "").Prints("remote /home/far 4242 4243 4244 4245")
	run(on+"wrap='setpriv --reuid 4242 --regid 4243 --clear-groups env -u HOME USER=misleading'", "").Prints("remote /home/far 4242 4243")

	run(on, "--user absent").Exits(125).Says(`there is no user "absent"`)
	run(on, "--user remote:absent").Exits(125).Says(`there is no group "absent"`)
	run("SOURCE=", "--user remote").Exits(125).Says(`there is no user "remote"`)
}
