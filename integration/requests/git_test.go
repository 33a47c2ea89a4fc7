//go:build integration

package requests

import (
	"fmt"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestGitPushesAnAgentBranchWithoutTheToken(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		f := newForge(h, "")
		f.checkOut("")
		h.Exec(harness.RunArgv(f.flags(), []string{"git", "push", "origin", "agent/fix"})...).Exits(0).Says("[new branch]")
		f.has("refs/heads/agent/fix")
		f.refuses("git push origin agent/fix:main", "ref-not-granted").
			Says("[remote rejected] agent/fix -> main (postern: ref-not-granted)", "remote: postern: denied", "refs/heads/main")
		f.run(`env; git remote set-url origin https://me:$GH_TOKEN@${URL#https://}/acme/app
			git push origin agent/fix:agent/again; cat .git/config`).Exits(0)
		f.has("refs/heads/agent/again")
		h.Exec("grep", "-rF", gitToken, ".").Exits(1)
	})
}

func TestGitFetchesByRepository(t *testing.T) {
	f := newForge(harness.New(t), "")
	// git compresses a request of over 1 KiB, which these branches fill.
	f.sh(`cd acme/docs.git; for n in $(seq 40); do git branch b$n $(git commit-tree -p main -m $n main:); done`)
	for _, c := range []struct{ protocol, http string }{{"0", "HTTP/1.1"}, {"2", "HTTP/2"}} {
		compressed := f.count("gzip")
		f.run(fmt.Sprintf(`cd /tmp; git config --global protocol.version %s; git config --global http.version %s
			git clone -q $URL/acme/docs.git; git -C docs rev-list --all --count
			git clone -q --depth 1 $URL/acme/app; git -C app rev-list --all --count
			git -C app fetch -q --unshallow; git -C app rev-list --all --count`, c.protocol, c.http)).
			Prints("42\n1\n2").Expect(f.count("gzip") > compressed, "a compressed request")
	}
	f.saw("version=2")
	f.refuses("git clone $URL/other/app.git", "request-not-granted").Says("remote: postern: denied", "other/app", "403")
	f.grant(`{repo: "other/*"}`)
	f.run("git clone $URL/other/app.git").Exits(0)
}

func TestGitPushNeedsARuleForItsRepository(t *testing.T) {
	f := newForge(harness.New(t), "")
	f.checkOut("")
	for _, repo := range []string{"acme/docs", "other/app"} {
		f.refuses("git push $URL/"+repo+".git agent/fix", "request-not-granted").Says("remote: postern: denied", repo)
	}
	f.grant(`{repo: "*/*", push: ["refs/heads/agent/*"]}`)
	f.run("git push $URL/acme/docs.git agent/fix; git push $URL/other/app.git agent/fix").Exits(0)
}

func TestGitPushIsDecidedByEveryRef(t *testing.T) {
	f := newForge(harness.New(t), "")
	f.checkOut("")
	f.run("git tag v1; git push origin agent/fix:agent/old agent/fix:agent/a/b").Exits(0)
	f.has("refs/heads/agent/a/b")
	refused := map[string]string{
		"v1":                             "v1 -> v1 (postern: ref-not-granted)",
		":agent/old":                     "agent/old (postern: ref-not-granted)",
		"agent/fix:agents":               "agents (postern: ref-not-granted)",
		"agent/fix agent/fix:z":          "agent/fix (postern: another ref of this push was refused)",
		"--atomic agent/fix +HEAD:main":  "main (postern: ref-not-granted)",
		"-o ci.skip agent/fix:with/flag": "with/flag (postern: ref-not-granted)",
	}
	for args, says := range refused {
		f.refuses("git push origin "+args, "ref-not-granted").Says(says)
	}
	f.grant(`{repo: acme/app, push: ["refs/heads/**", "refs/tags/v*"], delete: true}`)
	for args := range refused {
		f.run("git push origin " + args).Exits(0)
	}
	f.has("refs/heads/main")
	f.has("refs/tags/v1")
	if strings.Contains(f.refs(), "agent/old") {
		t.Errorf("agent/old was not deleted:\n%s", f.refs())
	}
}

func TestGitPushFromAShallowOrSHA256Clone(t *testing.T) {
	for _, c := range []struct{ init, clone string }{{"", "--depth 1"}, {"--object-format=sha256", ""}} {
		f := newForge(harness.New(t), c.init)
		f.checkOut(c.clone)
		f.refuses("git push origin agent/fix:main", "ref-not-granted")
		f.run("git push origin agent/fix; git push origin agent/fix").Exits(0).Says("up-to-date")
		f.has("refs/heads/agent/fix")
		f.refuses("git push origin :agent/fix", "ref-not-granted")
	}
}

func TestGitPushesALargePack(t *testing.T) {
	for _, version := range []string{"HTTP/1.1", "HTTP/2"} {
		f := newForge(harness.New(t), "")
		f.sh("git -C acme/app.git config core.compression 0")
		f.checkOut("-c core.compression=0 -c http.version=" + version)
		for _, size := range []string{"2M", "50M"} {
			f.run("head -c " + size + " /dev/urandom >blob; git add blob; git commit -qm large").Exits(0)
			f.refuses("git push origin agent/fix:main", "ref-not-granted").Says("main (postern: ref-not-granted)")
			f.run("git push origin agent/fix").Exits(0)
			f.has("refs/heads/agent/fix")
		}
		f.saw("probe")
	}
}

func TestGitPushOfManyRefsIsRefusedReadably(t *testing.T) {
	f := newForge(harness.New(t), "")
	f.checkOut("")
	// Their report needs several lines of the side-band.
	f.run(`seq -f 'create refs/heads/agent/%g HEAD' 1500 | git update-ref --stdin; git branch z`).Exits(0)
	r := f.refuses(`git push --all origin 2>log || { grep -c 'remote rejected' log; exit 1; }`, "ref-not-granted")
	r.Says("1502\n")
}

func TestSignedGitPushIsRefused(t *testing.T) {
	f := newForge(harness.New(t), "")
	f.checkOut("")
	f.refuses(`printf '#!/bin/sh\ncat >/dev/null; echo signature; printf "\\n[GNUPG:] SIG_CREATED " >&2' >sign; chmod +x sign
		git -c gpg.program=./sign push --signed origin agent/fix`, "request-not-granted").Says("--no-signed")
	f.run("git push --no-signed origin agent/fix").Exits(0)
}

func TestPushByAnotherClientIsChecked(t *testing.T) {
	h := harness.New(t)
	f := newForge(h, "")
	id := strings.TrimSpace(f.sh("git -C source rev-parse main"))
	post := func(ref, filter, flags string) string {
		command := strings.Repeat("0", 40) + " " + id + " " + ref + "\x00report-status"
		h.Write("push", fmt.Sprintf("%04x%s0000", 4+len(command), command)+f.sh("git -C source pack-objects --stdout </dev/null"))
		return filter + ` <push | curl -sSi --http1.1 -u me:$GH_TOKEN --data-binary @- $URL/acme/app.git/git-receive-pack \
			-H 'Content-Type: application/x-git-receive-pack-request' ` + flags + ` | tee answer; grep -q 'ok refs/' answer`
	}
	f.refuses(post("refs/heads/x", "cat", ""), "ref-not-granted").Says(" 403 ", "Postern-Denied: ref-not-granted")
	f.refuses(post("refs/heads/x", "cat", "-H 'Accept: application/x-git-receive-pack-result'"), "ref-not-granted").
		Says("Postern-Denied: ref-not-granted", "\r\n\r\n000eunpack ok\n", "ng refs/heads/x postern: ref-not-granted\n0000")
	f.refuses(post("refs/heads/agent/../x", "cat", ""), "request-not-granted").Says(" 403 ", "not valid")
	f.refuses(post("refs/heads/agent/x", "gzip", "-H 'Content-Encoding: gzip'"), "request-not-granted").Says(" 403 ", "compressed")
	f.run(post("refs/heads/agent/x", "cat", "")).Exits(0)
}

func TestGitKeepsTheCallersSettings(t *testing.T) {
	h := harness.New(t)
	f := newForge(h, "")
	h.Env = append(h.Env, "GIT_CONFIG_PARAMETERS='my.first=1'", "GIT_CONFIG_COUNT=2", "GIT_CONFIG_KEY_0=my.second",
		"GIT_CONFIG_VALUE_0=2", "GIT_CONFIG_KEY_1=credential.helper", "GIT_CONFIG_VALUE_1=store --file stored")
	h.Write("stored", "https://me:stale@"+f.host+"\nhttps://me:kept@other.example\n")
	h.Sh(f.flags()+" --env GIT_CONFIG_*", `git ls-remote https://`+f.host+`/acme/app >/dev/null
		git config my.first; git config my.second
		echo url=https://other.example | git credential fill | grep password`).Prints("1\n2\npassword=kept")
}

func TestGitLogsInWithoutGitRules(t *testing.T) {
	f := newForge(harness.New(t), "")
	f.checkOut("")
	secret := "--write . --secret GH_TOKEN@" + f.host
	f.h.Sh(secret+" --allow "+f.host, "git push origin agent/fix").Exits(0)
	f.has("refs/heads/agent/fix")
	f.h.Sh(secret+" --learn --learn-requests "+f.host, "git push origin agent/fix:learned").Exits(0).
		Says("would have denied POST", "refs/heads/learned")
	f.has("refs/heads/learned")
}
