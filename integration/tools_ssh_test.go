//go:build integration

package integration

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/lab"
)

// gitOverSSH serves the lab's repository at forge:repo.git with Debian's sshd, and
// returns the key that may fetch it. Only a file in ssh_config.d says what forge is.
func (h *host) gitOverSSH() (key string) {
	h.Helper()
	h.exec("sh", "-ec", `for key in host client; do ssh-keygen -q -t ed25519 -N "" -f $key; done
		mkdir -p home /run/sshd; cp -r "$0" home; chown -R 4343 home`, filepath.Join(world.Dir, "git/repo.git")).exits(0)
	config := h.write("sshd_config", fmt.Sprintf("ListenAddress %s\nHostKey %s\nAuthorizedKeysFile %s\nAuthenticationMethods publickey\nStrictModes no\nPidFile none\n",
		lab.Git4, h.path("host"), h.path("client.pub")))
	users := "sshd:*:4344:4344::/run/sshd:/bin/false\ngit:*:4343:4343::" + h.path("home") + ":/usr/bin/git-shell\n"
	h.daemon(lab.Git4+":22", map[string]string{"/etc/passwd": users}, "/usr/sbin/sshd", "-De", "-f", config)

	// A mount that only the lab sees.
	const includes = "/etc/ssh/ssh_config.d"
	h.must(syscall.Mount("tmpfs", includes, "tmpfs", 0, "mode=0755"))
	h.Cleanup(func() { h.must(syscall.Unmount(includes, syscall.MNT_DETACH)) })
	known := h.write(includes+"/known_hosts", "git.example "+h.read("host.pub"))
	h.write(includes+"/forge.conf", "Host forge\nHostName git.example\nUser git\nBatchMode yes\nGlobalKnownHostsFile "+known+"\n")
	return h.path("client")
}

// sshAgent starts an agent of this user that holds key, and returns its socket.
func (h *host) sshAgent(uid uint32, key string) string {
	h.Helper()
	dir := h.folder()
	h.must(os.Chown(dir, int(uid), int(uid)))
	socket := dir + "/agent"
	agent, add := h.command("ssh-agent", "-D", "-a", socket), h.command("ssh-add", key)
	agent.SysProcAttr.Credential = &syscall.Credential{Uid: uid, Gid: uid}
	h.must(agent.Start())
	h.reapAtEnd(agent)
	h.eventually(func() error {
		conn, err := net.Dial("unix", socket)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	h.env = append(h.env, "SSH_AUTH_SOCK="+socket)
	add.SysProcAttr.Credential, add.Env = nil, h.env
	h.must(add.Run())
	return socket
}

const cloneOverSSH = "git clone -q forge:repo.git; cat repo/README"

func TestGitOverSSHWithAnAgent(t *testing.T) {
	key := newHost(t).gitOverSSH()
	eachCaller(t, func(h *host) {
		flags := "-e SSH_AUTH_SOCK"
		if strings.HasSuffix(h.Name(), "/root") {
			flags += " --user 4242" // see the next test
		}
		agent := " --read " + h.sshAgent(someone, key)
		h.sh(flags+agent+" -a ssh://git.example", cloneOverSSH).prints(lab.Readme)
		h.sh(flags+agent+" -a git.example", cloneOverSSH).denied("git.example", "port-not-granted").says("Connection refused").exits(128)
		h.sh(flags+" -a ssh://git.example", cloneOverSSH).says("Permission denied (publickey)").exits(128)
	})
}

// ssh-agent asks the kernel who its client is, and root's command is not root on the host.
func TestRootsCommandNeedsTheKeyItself(t *testing.T) {
	key := newHost(t).gitOverSSH()
	h := newHost(t)
	flags := "-a ssh://git.example -e SSH_AUTH_SOCK --read " + h.sshAgent(0, key)
	h.exec("ssh-add", "-l").exits(0)
	r := h.run(flags, "ssh-add", "-l")
	r.fails().expect(!strings.Contains(r.stderr, "Error connecting"), "the agent to be reached, and to hang up")
	h.sh("-a ssh://git.example --read "+key, "export GIT_SSH_COMMAND='ssh -i "+key+"'; "+cloneOverSSH).prints(lab.Readme)
}
