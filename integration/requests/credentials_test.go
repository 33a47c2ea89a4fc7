//go:build integration

package requests

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

func TestThePlaceholderIsSwappedInItsHeaders(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		m := newMirror(h)
		h.Sh(m.flags(), `curl -sf -H "Authorization: Bearer $TOKEN" $URL
			curl -sf --http1.1 -H "authorization: token $TOKEN" $URL
			curl -sf -H "X-Api-Key: $TOKEN" $URL
			curl -sf -u "$TOKEN:" $URL
			curl -sf $URL
			python3 -c 'import os, urllib.request as u
u.urlopen(u.Request(os.environ["URL"], headers={"Authorization": os.environ["TOKEN"]}))'`).Exits(0)
		m.got("Bearer "+realToken, "token "+realToken, realToken, "Basic "+inBase64(realToken+":"), "", realToken)

		// With --anyauth, curl waits for the challenge as git does.
		h.Sh(m.flags(), `test "$(curl -sf --anyauth -u "me:$TOKEN" $URL/challenge)" = "Basic $(printf me:$TOKEN | base64)"`).Exits(0)
		m.got("", "Basic "+inBase64("me:"+realToken))
	})
}

func TestThePlaceholderIsSwappedNowhereElse(t *testing.T) {
	m := newMirror(harness.New(t))
	other := newMirror(m.Host)
	r := m.Sh(m.flags()+" --allow "+other.name, `printf $TOKEN
		curl -sf -A $TOKEN -d $TOKEN "https://`+m.name+`/echo?$TOKEN"
		curl -sf -H "Authorization: $TOKEN" http://`+m.name+`
		curl -sf -H "Authorization: $TOKEN" https://`+other.name)
	r.Warns("SECRET_NOT_SENT", "clear text").Exits(0)
	placeholder := r.Stdout.Text
	r.Expect(len(placeholder) == len(realToken) && strings.HasPrefix(placeholder, "ghp_postern"), "the token's shape, not masked")
	m.got("", placeholder+" "+placeholder+" "+placeholder, placeholder)
	other.got(placeholder)
}

func TestForeignCredentialsAndTraceAreRefused(t *testing.T) {
	m := newMirror(harness.New(t))
	for args, reason := range map[string]string{
		`-H "Authorization: Bearer theirs"`:                    "foreign-credential",
		`-u me:theirs`:                                         "foreign-credential",
		`-H "Authorization: $TOKEN" -H "Authorization: other"`: "foreign-credential",
		`-H "Authorization: $TOKEN" -H "X-Api-Key: theirs"`:    "foreign-credential",
		`-X TRACE -H "Authorization: $TOKEN"`:                  "request-not-granted",
	} {
		m.Sh(m.flags(), "curl -si --http1.1 $URL "+args).Denied(m.name, reason).Says("403", "Postern-Denied: "+reason)
		m.got()
		m.Sh(m.grant()+" --secret TOKEN", "curl -sf $URL "+args).Exits(0)
		m.seen = nil
	}
}

func TestSeveralSecretsOwnHeadersAndOptionalOnes(t *testing.T) {
	m := newMirror(harness.New(t))
	m.Env = append(m.Env, "SAVED=from-a-file-0123\n", "OWN=in-its-own-header")
	m.Write("p.yaml", fmt.Sprintf(`secrets:
  - {name: SAVED, hosts: [%[1]s], optional: true}
  - {name: OWN, hosts: [%[1]s], headers: [private-token]}
  - {name: UNSET, hosts: [%[1]s], optional: true}`, m.name))
	m.Sh("-p p.yaml "+m.flags(), `test -z "${UNSET+set}"
		curl -sf -H "Authorization: $SAVED" -H "X-Api-Key: $TOKEN" -H "Private-Token: $OWN" $URL
		! curl -sf -H "Authorization: $OWN" $URL`).Exits(0)
	m.got("from-a-file-0123|" + realToken + "|in-its-own-header")
}

func TestASavedPlaceholderWorksWithTheNextToken(t *testing.T) {
	m := newMirror(harness.New(t))
	m.Sh(m.flags(), `echo "Authorization: $TOKEN" > saved`).Exits(0)
	next := "ghp_" + strings.Repeat("n3w", 12)
	m.Env = append(m.Env, "TOKEN="+next)
	m.Sh(m.flags(), `curl -sf -H @saved $URL`).Exits(0)
	m.got(next)
}

func TestAValueThatCannotStayOutsideIsRefused(t *testing.T) {
	m := newMirror(harness.New(t))
	m.Env = append(m.Env, "LINES=first line\nsecond line", "SHORT=abc", "COPY=x:"+realToken)
	for secret, why := range map[string]string{"LINES@web.example": "line break", "SHORT@web.example": "shorter", "COPY": "give COPY hosts"} {
		r := m.Run(m.flags()+" --secret "+secret, "true").Refused("INVALID_VALUE")
		r.Says(why).Expect(!strings.Contains(r.Out+r.Err, realToken), "no token")
	}
}

// No request here carries the secret: the server knows it already.
func TestAnswersAreScrubbed(t *testing.T) {
	const script = `get() { curl -sf "$@"; echo; }
		for version in --http1.1 --http2; do
			get $version -D - $URL/head | tr -d '\r' | sed -n 's/^\(link\|announced\|unannounced\): //Ip'
			get $version $URL/bytewise
			get $version --compressed $URL/gzip
			get $version $URL/encoded | { read -r one two; echo $one | base64 -d; echo; python3 -c "print(bytes.fromhex('$two').decode())"; }
			curl -sf $version -r 0-9 $URL/file; curl -sf $version -r 10-29 $URL/file; get $version -r -10 $URL/file
		done > out
		echo $TOKEN > token`
	harness.EachCaller(t, func(h *harness.Host) {
		m := newMirror(h)
		h.Sh(m.flags(), script).Exits(0)
		if got, want := h.Read("out"), strings.Repeat(h.Read("token"), 18); got != want || strings.Contains(got, realToken) {
			h.Errorf("got\n%swant\n%s", got, want)
		}
	})
	m := newMirror(harness.New(t))
	m.Sh(m.grant()+" --secret TOKEN", script).Exits(0)
	if got := m.Read("out"); got != strings.Repeat(realToken+"\n", 18) {
		t.Errorf("without hosts, got\n%s", got)
	}
}

func TestOddAnswersRevealNothing(t *testing.T) {
	m := newMirror(harness.New(t))
	r := m.Sh(m.flags(), `for path in status malformed br; do curl -si --http1.1 $URL/$path; done | tee out | grep -a ^HTTP | cut -c10-12`)
	r.Warns("ANSWER_WITHHELD", `"br"`).Expect(r.Stdout.Text == "200\n502\n502\n", "200, 502 and 502")
	r.Expect(!strings.Contains(m.Read("out"), realToken), "no token in %s", m.Read("out"))
}

func TestWebSocketMessagesAreScrubbed(t *testing.T) {
	m := newMirror(harness.New(t))
	r := m.Python(m.flags(), `import ssl
host, token = sys.argv[1], os.environ["TOKEN"]
s = ssl.create_default_context().wrap_socket(socket.create_connection((host, 443)), server_hostname=host)
s.sendall(f"GET /socket HTTP/1.1\r\nHost: {host}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nAuthorization: {token}\r\n"
          "Sec-WebSocket-Extensions: permessage-deflate\r\n\r\n".encode())
answer = s.makefile("rb")
assert b" 101 " in answer.readline()
while answer.readline().strip(): pass
frames = answer.read(44)
assert frames == b"\x01\x14" + token[:20].encode() + b"\x80\x14" + token[20:].encode(), frames`, m.name)
	r.Exits(0)
	m.got(realToken)
}

func TestACredentialThroughTheGoAPI(t *testing.T) {
	m := newMirror(harness.New(t))
	admitted, report := policy.Admit(policy.Input{Flags: []policy.Flag{
		{Name: "allow", Value: "GET https://" + m.name + "/challenge"}, {Name: "secret", Value: "TOKEN@" + m.name},
	}})
	if !report.Valid {
		t.Fatal(report.Errors)
	}
	args := []string{"curl", "-sf", "-H", "X-Api-Key: " + realToken, "https://" + m.name + "/challenge"}
	result := runner.Run(t.Context(), runner.Call{Args: args, Policy: admitted, Environ: []string{"TOKEN=" + realToken}, Capture: true})
	if result.ExitCode != 0 || !strings.HasPrefix(result.Stdout.Text, "ghp_postern") || len(result.SecretsSeen) > 0 {
		t.Errorf("%+v", result)
	}
	if !strings.HasSuffix(args[3], realToken) {
		t.Error("the caller's arguments were changed")
	}
	m.got(realToken)
}

func TestTheRealValueIsStillMasked(t *testing.T) {
	m := newMirror(harness.New(t))
	m.Write("left", realToken)
	const script = `cat left; curl -s -u me:theirs $URL/$(cat left) > /dev/null`
	r := m.Sh(m.flags(), script)
	r.Expect(r.Stdout.Text == "[masked:TOKEN]" && slices.Equal(r.SecretsSeen, []string{"TOKEN"}), "the token masked")
	r.Expect(strings.Contains(r.JSON, "/[masked:TOKEN]") && !strings.Contains(r.JSON+r.Err, realToken), "the denied path masked in %s", r.JSON)
	// Only the command line prints denials.
	out := m.Exec(harness.RunArgv(m.flags(), []string{"sh", "-ec", script})...)
	out.Says("/[masked:TOKEN]").Expect(!strings.Contains(out.Out+out.Err, realToken), "no token")
}

func TestTheSecretIsNowhereInTheSandbox(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		m := newMirror(h)
		settings := filepath.Join(h.Folder(), "gitconfig")
		h.Write(settings, "[user]\nname = "+realToken+"\n")
		h.Env = append(h.Env, "TOKEN_URL=https://x:"+realToken+"@git.example", "AUTH="+inBase64("x:"+realToken),
			"LANGUAGE="+realToken, "GIT_CONFIG_GLOBAL="+settings)
		places := func(flags string) []string {
			live := h.Start(flags+" --with git --env TOKEN* --env AUTH --env SET="+realToken,
				"sh", "-c", "echo $AUTH | base64 -d > /tmp/auth; git config user.name > /tmp/name; echo ready; read -r _; true", realToken)
			defer live.Wait()
			return placesWithToken(h)
		}
		if got := places(m.flags()); len(got) > 0 {
			h.Errorf("the token is in %q", got)
		}
		got := places(m.grant() + " --secret TOKEN")
		for _, want := range []string{"environ", "cmdline", "mem", "/tmp/auth", "/tmp/name"} {
			if !slices.Contains(got, want) {
				h.Errorf("without hosts the token is in %q, but not in %s", got, want)
			}
		}
	})
}

// placesWithToken searches every process of the one sandbox that runs, PID 1 included, and the sandbox's own folders.
func placesWithToken(h *harness.Host) (places []string) {
	ours, err := os.Readlink("/proc/self/ns/pid")
	h.Must(err)
	processes, _ := filepath.Glob("/proc/[0-9]*")
	processes = slices.DeleteFunc(processes, func(dir string) bool {
		theirs, err := os.Readlink(dir + "/ns/pid")
		return err != nil || theirs == ours
	})
	if len(processes) != 2 {
		h.Fatalf("want PID 1 and the command, got %q", processes)
	}
	for _, dir := range processes {
		for name, data := range map[string]string{"environ": h.Read(dir + "/environ"), "cmdline": h.Read(dir + "/cmdline")} {
			if strings.Contains(data, realToken) {
				places = append(places, name)
			}
		}
		if bytes.Contains(writableMemory(h, dir), []byte(realToken)) {
			places = append(places, "mem")
		}
	}
	root := processes[0] + "/root"
	found, _ := exec.Command("grep", "-rlsF", realToken, root+"/tmp", root+"/run", root+"/home", root+"/root").Output() // as root
	return append(places, strings.Fields(strings.ReplaceAll(string(found), root, ""))...)
}

func writableMemory(h *harness.Host, process string) (all []byte) {
	memory, err := os.Open(process + "/mem")
	h.Must(err)
	defer memory.Close()
	for line := range strings.Lines(h.Read(process + "/maps")) {
		var start, end uint64
		var access string
		_, err := fmt.Sscanf(line, "%x-%x %s", &start, &end, &access)
		h.Must(err)
		if strings.HasPrefix(access, "rw") {
			data := make([]byte, end-start)
			_, err = memory.ReadAt(data, int64(start))
			h.Must(err)
			all = append(all, data...)
		}
	}
	return all
}
