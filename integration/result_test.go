//go:build integration

package integration

import (
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/lab"
)

func TestResultDescribesTheRun(t *testing.T) {
	r := newHost(t).sh("--name job-7 --allow web.example", "curl -s web.example; curl -s other.example || echo oops >&2; exit 3")
	r.ends("exited", 3).denied("other.example", "not-granted")
	r.expect(r.Version == 1 && r.ID == "job-7" && r.DurationMs != nil && strings.HasPrefix(r.PolicyDigest, "sha256:"), "the header, got %+v", r)
	r.expect(r.Stdout == stream{Text: "hello from web.example\n", Bytes: 23} && r.Stderr == stream{Text: "oops\n", Bytes: 5}, "both streams")
	r.expect(r.Errors != nil && r.Warnings != nil && r.SecretsSeen != nil, "empty lists, not null")
	r.expect(slices.ContainsFunc(r.Network.Allowed, func(f flow) bool {
		return f.Host == "web.example" && f.Address == lab.Web4 && f.Port == 80 && f.Protocol == "tcp" &&
			f.Grant == "web.example" && f.Connections == 1 && f.BytesSent > 0 && f.BytesReceived > 23
	}), "the flow, got %+v", r.Network.Allowed)
}

func TestResultFileLeavesOutputStreaming(t *testing.T) {
	h := newHost(t)
	out := h.postern("run", "--result", "result.json", "--", "echo", "streamed").prints("streamed")
	r := parseResult(out, h.read("result.json")).ends("exited", 0)
	r.expect(r.Stdout == stream{Bytes: 9} && r.ID != "", "a count without text, and an id; got %+v", r)

	out = h.exec("sh", "-c", `"$0" run --result /dev/fd/3 -- echo streamed 3>&1 >/dev/null`, world.Postern)
	parseResult(out, out.stdout).ends("exited", 0)

	out = h.postern("run", "--result", "result.json", "--allow", "web.example:0-", "--", "true")
	parseResult(out, h.read("result.json")).ends("refused", 125)
}

func TestOutputThatIsNotText(t *testing.T) {
	r := newHost(t).run("", "printf", `\377\000`)
	r.expect(r.Stdout.Base64 == "/wA=" && r.Stdout.Bytes == 2, "base64, got %+v", r.Stdout)
}

func TestNameIsExclusiveWhileLive(t *testing.T) {
	h := newHost(t)
	first := h.idle("")
	h.run("--name "+first.id, "true").refused("NAME_IN_USE")
	h.exec("ip", "netns", "exec", "postern-"+first.id, "true").exits(0)
	first.wait().ends("exited", 0)
	h.run("--name "+first.id, "true").ends("exited", 0)
}

func TestBadInputStartsNothing(t *testing.T) {
	for _, c := range []struct{ flags, policy, code, mentions string }{
		{flags: "--allow *", code: "INVALID_VALUE", mentions: "unrestricted"},
		{flags: "--allow *.com", code: "INVALID_VALUE", mentions: "*.com"},
		{flags: "--allow web.example:90-80", code: "INVALID_RANGE", mentions: "90"},
		{flags: "--allow web.example:65536", mentions: "65536"},
		{flags: "--allow https://web.example/path", code: "INVALID_VALUE", mentions: "path"},
		{flags: "--allow 203.0.113.0/33", mentions: "33"},
		{flags: "--read missing", code: "PATH_NOT_FOUND", mentions: "missing"},
		{flags: "--timeout soon", code: "INVALID_VALUE", mentions: "soon"},
		{flags: "--memory lots", code: "INVALID_VALUE", mentions: "lots"},
		{flags: "--cpus -1", mentions: "cpus"},
		{flags: "--name ../up", mentions: "name"},
		{flags: "--policy absent.yaml", mentions: "absent.yaml"},
		{flags: "--result no/such/folder", mentions: "no/such/folder"},
		{flags: "--alow web.example", mentions: "alow"},
		{policy: "networ: {}", code: "UNKNOWN_FIELD", mentions: "network"},
		{policy: "network: [", code: "SYNTAX", mentions: "policy.yaml"},
		{policy: "network: {grants: [{host: web.example, ports: []}]}", code: "MIN_ITEMS", mentions: "port"},
	} {
		t.Run(c.flags+c.policy, func(t *testing.T) {
			h := newHost(t)
			flags := "--write . " + c.flags
			if c.policy != "" {
				flags += " --policy " + h.write("policy.yaml", c.policy)
			}
			out := h.exec(runArgv(flags, []string{"touch", "started"})...).exits(125).says(c.mentions)
			out.expect(out.stdout == "", "the error on stderr only")

			r := h.run(flags, "touch", "started").ends("refused", 125)
			r.expect(len(r.Errors) > 0 && !h.exists("started"), "an error and no start")
			if c.code != "" {
				r.refused(c.code)
			}
		})
	}
}

func TestMissingCommandIsAUsageError(t *testing.T) {
	newHost(t).run("").ends("refused", 125)
}
