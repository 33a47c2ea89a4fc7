//go:build integration

package cli

import (
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

func TestResultDescribesTheRun(t *testing.T) {
	r := harness.New(t).Sh("--name job-7 --allow web.example", "curl -s web.example; curl -s other.example || echo oops >&2; exit 3")
	r.Ends("exited", 3).Denied("other.example", "not-granted")
	r.Expect(r.Version == 1 && r.ID == "job-7" && r.DurationMs != nil && strings.HasPrefix(r.PolicyDigest, "sha256:"),
		"the header, got %+v", r)
	r.Expect(r.Stdout == harness.Stream{Text: "hello from web.example\n", Bytes: 23} &&
		r.Stderr == harness.Stream{Text: "oops\n", Bytes: 5}, "both streams")
	r.Expect(r.Errors != nil && r.Warnings != nil && r.SecretsSeen != nil, "empty lists, not null")
	r.Expect(slices.ContainsFunc(r.Network.Allowed, func(f harness.Flow) bool {
		return f.Host == "web.example" && f.Address == lab.Web4 && f.Port == 80 && f.Protocol == "tcp" &&
			f.Grant == "web.example" && f.Connections == 1 && f.BytesSent > 0 && f.BytesReceived > 23
	}), "the flow, got %+v", r.Network.Allowed)
}

func TestResultFileLeavesOutputStreaming(t *testing.T) {
	h := harness.New(t)
	out := h.Postern("run", "--result", "result.json", "--", "echo", "streamed").Prints("streamed")
	r := harness.ParseResult(out, h.Read("result.json")).Ends("exited", 0)
	r.Expect(r.Stdout == harness.Stream{Bytes: 9} && r.ID != "", "a count without text, and an id; got %+v", r)

	out = h.Exec("sh", "-c", `"$0" run --result /dev/fd/3 -- echo streamed 3>&1 >/dev/null`, harness.Lab.Postern)
	harness.ParseResult(out, out.Out).Ends("exited", 0)

	out = h.Postern("run", "--result", "result.json", "--allow", "web.example:0-", "--", "true")
	harness.ParseResult(out, h.Read("result.json")).Ends("refused", 125)
}

func TestOutputThatIsNotText(t *testing.T) {
	r := harness.New(t).Run("", "printf", `\377\000`)
	r.Expect(r.Stdout.Base64 == "/wA=" && r.Stdout.Bytes == 2, "base64, got %+v", r.Stdout)
}

func TestNameIsExclusiveWhileLive(t *testing.T) {
	h := harness.New(t)
	first := h.Idle("")
	h.Run("--name "+first.ID, "true").Refused("NAME_IN_USE")
	h.Exec("ip", "netns", "exec", "postern-"+first.ID, "true").Exits(0)
	first.Wait().Ends("exited", 0)
	h.Run("--name "+first.ID, "true").Ends("exited", 0)
}

func TestBadInputStartsNothing(t *testing.T) {
	for _, c := range []struct{ flags, policy, code, mentions string }{
		{flags: "--allow *", code: "INVALID_VALUE", mentions: "unrestricted"},
		{flags: "--allow *.com", code: "INVALID_VALUE", mentions: "*.com"},
		{flags: "--allow web.example:90-80", code: "INVALID_RANGE", mentions: "90"},
		{flags: "--allow web.example:65536", mentions: "65536"},
		{flags: "--allow https://web.example/path?q", code: "INVALID_VALUE", mentions: "query"},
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
			h := harness.New(t)
			flags := "--write . " + c.flags
			if c.policy != "" {
				flags += " --policy " + h.Write("policy.yaml", c.policy)
			}
			out := h.Exec(harness.RunArgv(flags, []string{"touch", "started"})...).Exits(125).Says(c.mentions)
			out.Expect(out.Out == "", "the error on stderr only")

			r := h.Run(flags, "touch", "started").Ends("refused", 125)
			r.Expect(len(r.Errors) > 0 && !h.Exists("started"), "an error and no start")
			if c.code != "" {
				r.Refused(c.code)
			}
		})
	}
}

func TestMissingCommandIsAUsageError(t *testing.T) {
	harness.New(t).Run("").Ends("refused", 125)
}
