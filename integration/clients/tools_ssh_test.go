//go:build integration

package clients

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

// gitOverSSH serves the lab's repository at forge:repo.git with Debian's sshd, and
// returns the key that may fetch it. Only a file in ssh_config.d says what forge is.
func gitOverSSH(h *harness.Host) (key string) {
	h.Helper()
	h.Exec("sh", "-ec", `for key in host client; do ssh-keygen -q -t ed25519 -N "" -f $key; done
		mkdir -p home /run/sshd; cp -r "$0" home; chown -R 4343 home`, filepath.Join(harness.Lab.Dir, "git/repo.git")).Exits(0)
	config := h.Write("sshd_config",
		fmt.Sprintf("ListenAddress %s\nHostKey %s\nAuthorizedKeysFile %s\nAuthenticationMethods publickey\nStrictModes no\nPidFile none\n",
			lab.Git4, h.Path("host"), h.Path("client.pub")))
	users := "sshd:*:4344:4344::/run/sshd:/bin/false\ngit:*:4343:4343::" + h.Path("home") + ":/usr/bin/git-shell\n"
	h.Daemon(lab.Git4+":22", map[string]string{"/etc/passwd": users}, "/usr/sbin/sshd", "-De", "-f", config)

	// A mount that only the lab sees.
	const includes = "/etc/ssh/ssh_config.d"
	h.Must(syscall.Mount("tmpfs", includes, "tmpfs", 0, "mode=0755"))
	h.Cleanup(func() { h.Must(syscall.Unmount(includes, syscall.MNT_DETACH)) })
	known := h.Write(includes+"/known_hosts", "git.example "+h.Read("host.pub"))
	h.Write(includes+"/forge.conf", "Host forge\nHostName git.example\nUser git\nBatchMode yes\nGlobalKnownHostsFile "+known+"\n")
	return h.Path("client")
}

// sshAgent starts an agent of this user that holds key, and returns its socket.
func sshAgent(h *harness.Host, uid uint32, key string) string {
	h.Helper()
	dir := h.Folder()
	h.Must(os.Chown(dir, int(uid), int(uid)))
	socket := dir + "/agent"
	agent, add := h.Command("ssh-agent", "-D", "-a", socket), h.Command("ssh-add", key)
	agent.SysProcAttr.Credential = &syscall.Credential{Uid: uid, Gid: uid}
	h.Must(agent.Start())
	h.ReapAtEnd(agent)
	h.Eventually(func() error {
		conn, err := net.Dial("unix", socket)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	h.Env = append(h.Env, "SSH_AUTH_SOCK="+socket)
	add.SysProcAttr.Credential, add.Env = nil, h.Env
	h.Must(add.Run())
	return socket
}

const cloneOverSSH = "git clone -q forge:repo.git; cat repo/README"

func TestGitOverSSHWithAnAgent(t *testing.T) {
	key := gitOverSSH(harness.New(t))
	harness.EachCaller(t, func(h *harness.Host) {
		flags := "-e SSH_AUTH_SOCK"
		if strings.HasSuffix(h.Name(), "/root") {
			flags += " --user 4242" // see the next test
		}
		agent := " --read " + sshAgent(h, harness.Someone, key)
		h.Sh(flags+agent+" -a ssh://git.example", cloneOverSSH).Prints(lab.Readme)
		h.Sh(flags+agent+" -a git.example", cloneOverSSH).Denied("git.example", "port-not-granted").Says("Connection refused").Exits(128)
		h.Sh(flags+" -a ssh://git.example", cloneOverSSH).Says("Permission denied (publickey)").Exits(128)
	})
}

// ssh-agent asks the kernel who its client is, and root's command is not root on the host.
func TestRootsCommandNeedsTheKeyItself(t *testing.T) {
	key := gitOverSSH(harness.New(t))
	h := harness.New(t)
	flags := "-a ssh://git.example -e SSH_AUTH_SOCK --read " + sshAgent(h, 0, key)
	h.Exec("ssh-add", "-l").Exits(0)
	r := h.Run(flags, "ssh-add", "-l")
	r.Fails().Expect(!strings.Contains(r.Err, "Error connecting"), "the agent to be reached, and to hang up")
	h.Sh("-a ssh://git.example --read "+key, "export GIT_SSH_COMMAND='ssh -i "+key+"'; "+cloneOverSSH).Prints(lab.Readme)
}
