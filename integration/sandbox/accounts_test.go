//go:build integration

package sandbox

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// withDirectory has the C library's extrausers module stand in for LDAP or SSSD. The user remote is in
// one of its groups and in a local one, nobody is in one of its groups, and twice is in both databases.
const withDirectory = `
	mount -t tmpfs directory /var/lib/extrausers
	printf 'remote:x:4242:4243::/home/far:/bin/sh\ntwice:x:4250:4250::/far:\n1-2:x:4252:4252::/odd:\n' >/var/lib/extrausers/passwd
	printf 'remotes:x:4243:\nteam:x:4244:other,remote,nobody\n' >/var/lib/extrausers/group
	(cat /etc/passwd; echo twice:x:4251:4251::/near:) >passwd; mount --bind passwd /etc/passwd
	(cat /etc/group; echo 'local:x:4245:other,remote,  twice') >group; mount --bind group /etc/group
	printf 'passwd: %s\ngroup: %s\n' "$SOURCES" "$SOURCES" >nsswitch; mount --bind nsswitch /etc/nsswitch.conf
`

// whoRuns prints the user of a run in a mount namespace with that directory. setup is a script, which sets SOURCES.
func whoRuns(t *testing.T, postern, setup, flags string) harness.Outcome {
	argv := harness.RunArgv(flags, []string{"sh", "-c", `echo $USER $HOME $(id -u) $(id -G)`})
	argv[0] = postern
	script := setup + withDirectory + `exec $wrap "$@"`
	return harness.New(t).Exec(append([]string{"unshare", "--mount", "sh", "-ec", script, "sh"}, argv...)...)
}

const filesFirst = "SOURCES='files extrausers'; "

func TestUsersAndGroupsOfADirectory(t *testing.T) {
	for _, postern := range []string{harness.Lab.Postern, harness.New(t).DynamicPostern()} {
		run := func(setup, flags string) harness.Outcome { return whoRuns(t, postern, setup, flags) }
		const remote = "remote /home/far 4242 4243 4244 4245"
		run(filesFirst, "--user remote").Prints(remote)
		run(filesFirst, "--user 4242").Prints(remote)
		run(filesFirst, "--user remote:team").Prints("remote /home/far 4242 4244")
		run(filesFirst, "--user 1-2").Prints("1-2 /odd 4252 4252")
		run(filesFirst, "--user nobody").Says(" 65534 65534 4244\n")
		run(filesFirst+"export SUDO_UID=4242 SUDO_GID=4243 SUDO_USER=misleading", "").Prints(remote)
		run(filesFirst+"wrap='setpriv --reuid 4242 --regid 4243 --clear-groups env -u HOME USER=misleading'", "").
			Prints("remote /home/far 4242 4243")

		run("SOURCES=files", "--user twice").Prints("twice /near 4251 4251 4245")
		run(filesFirst, "--user twice").Prints("twice /near 4251 4251 4245")
		run("SOURCES=extrausers", "--user twice").Prints("twice /far 4250 4250")

		run("SOURCES=files", "--user remote").Exits(125).Says(`there is no user "remote"`)
		for _, user := range []string{"absent", "remote:absent", "4294967296", "+0", "remote:4294967296"} {
			run(filesFirst, "--user "+user).Exits(125).Says("there is no ")
		}
	}
}

func TestAFailingGetentRefusesTheRun(t *testing.T) {
	const broken = "mount --bind /bin/false /usr/bin/getent; "
	run := func(setup, flags string) harness.Outcome { return whoRuns(t, harness.Lab.Postern, broken+setup, flags) }
	run("SOURCES=files", "--user twice").Exits(0)
	run(filesFirst, "--user remote").Exits(125).Says("cannot look up", "/usr/bin/getent", "go install")
	run(filesFirst+"export SUDO_UID=4242 SUDO_GID=4243", "").Exits(125).Says("cannot look up", "/usr/bin/getent")
}

func TestGetentsComplaintIsShownAndItsHangIsEnded(t *testing.T) {
	run := func(script string) harness.Outcome {
		setup := `printf '#!/bin/sh\n` + script + `\n' >getent; chmod +x getent; mount --bind getent /usr/bin/getent; `
		return whoRuns(t, harness.Lab.Postern, setup+filesFirst, "--user remote")
	}
	run("echo no route to the directory >&2; exit 1").Exits(125).Says("no route to the directory")
	run("exec sleep 600").Exits(125).Says("/usr/bin/getent gave no answer in 10s")
}

func TestNoLinkIsFollowedToTheResultIfTheUsersHomeIsUnknown(t *testing.T) {
	h := harness.New(t)
	h.Sh("-w .", "mkdir real; echo kept >real/result; ln -s real planted").Exits(0)
	h.Run("-w ~/etc --result planted/result --user absent", "true").Exits(125).Says("through the link").
		Expect(h.Read("real/result") == "kept\n", "the target unchanged")
	h.Run("--result planted/result --user nobody", "true").Exits(0).Expect(h.Read("real/result") != "kept\n", "a result")
}
