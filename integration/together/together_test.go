//go:build integration

package together

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
	"github.com/postern/postern/integration/internal/story"
)

// Each feature is checked both ways: its effect is there if it was chosen, and missing if it was not.
func TestFeaturesTogether(t *testing.T) {
	root := harness.New(t)
	w := newWorld(root)
	combinations := pick(root.Random(), harness.Size(0, 300))
	t.Logf("%d combinations", len(combinations))
	for _, c := range combinations {
		t.Run(c.String(), func(t *testing.T) { newTrial(harness.New(t), w, c).run() })
	}
}

func (t *trial) run() {
	login := "helper"
	if t.has(maskedToken) {
		login = "url"
	}
	tunnels, pulls := len(t.proxyLog()), len(t.registry.Requests())
	r := t.call(append([]string{"sh", "job.sh", login}, tries(t.combination)...)...)
	log := t.Read("runs.jsonl")
	r.Expect(strings.Count(log, "\n") == 1 && strings.Contains(log, r.ID), "the run's line in the log, got %s", log)
	r.Expect(!strings.Contains(r.Out+r.Err+log, story.Token), "no token in the output or the log")
	if len(t.refusals()) > 0 {
		t.expectRefusal(r)
		return
	}
	if r.Ends("exited", 0); t.Failed() {
		return
	}
	t.expectFacts(r)
	t.expectRequests(r, log)
	t.expectRoute(r, t.proxyLog()[tunnels:], len(t.registry.Requests()) > pulls)
	t.expectFiles(r, log)
	t.expectCaller(r, log)

	r.Expect(r.Stderr.Truncated == t.has(ownLimits), "stderr to be cut only under a limit")
	if t.has(ownLimits) {
		delete(t.fields, "keepChanges")
		t.fields["timeout"] = "100ms"
		t.call("sleep", "1000").Ends("timeout", 124)
	}
}

func (t *trial) expectRefusal(r harness.Result) {
	r.Ends("refused", 125).Expect(r.Out == "" && !t.Exists("work/app") && len(t.sites.Clients()) == 0, "no start")
	r.Expect(slices.ContainsFunc(t.refusals(), func(right refusal) bool {
		return slices.ContainsFunc(r.Errors, func(p harness.Problem) bool {
			return p.Code == right.code && strings.Contains(p.Message+p.Hint, right.says)
		})
	}), "one of %v", t.refusals())
}

// expectFacts checks what the probe and the job found inside.
func (t *trial) expectFacts(r harness.Result) {
	got, report := map[string]string{}, ""
	for line := range strings.Lines(r.Out) {
		if try, ok := strings.CutPrefix(line, "probe "); ok {
			report += try
		} else {
			fact, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
			got[fact] = value
		}
	}
	t.Write("report", report)
	unconfined := maps.Clone(t.unconfined)
	maps.DeleteFunc(unconfined, func(try, _ string) bool { return t.permits(try) })
	t.ExpectConfined(unconfined)

	if strings.HasPrefix(got["token"], "ghp_postern") {
		got["token"] = "a placeholder"
	}
	yes := map[bool]string{true: "yes", false: "no"}
	want := map[string]string{
		"folder": "/work", "user": fmt.Sprint(t.owner), "root": string(onHost), "token": "",
		"clone": "yes", "app": "Hello, world", "push a branch": "yes", "unlisted host": "no",
		"push to main": yes[t.has(plainGrants)], "second repository": yes[t.has(plainGrants)], "upload": yes[t.has(plainGrants)],
		"fill /tmp":   yes[!t.has(ownLimits)],
		"hold memory": yes[!t.has(cgroupLimits)], "start 40 processes": yes[!t.has(cgroupLimits)], "0.9 CPUs": yes[t.has(cgroupLimits)],
	}
	for one, fact := range map[choice][2]string{
		inImage: {"root", string(inImage)}, inRootfs: {"root", string(inRootfs)},
		maskedToken: {"token", "[masked:GH_TOKEN]"}, outsideToken: {"token", "a placeholder"},
	} {
		if t.has(one) {
			want[fact[0]] = fact[1]
		}
	}
	diff := cmp.Diff(want, got)
	r.Expect(diff == "", "other facts (-want +got):\n%s", diff)
}

// expectRequests checks what reached the sites, and what was denied.
func (t *trial) expectRequests(r harness.Result, log string) {
	want := story.State{Branches: map[string]string{"agent/typo": story.Fixed, "main": story.Fixed}, Uploads: 1}
	denials := []string{"forbidden.example not-granted", "other.example not-granted"}
	if t.has(withRules) {
		want.Branches["main"], want.Uploads = story.Broken, 0
		denials = append(denials, story.Forge+" ref-not-granted", story.Forge+" request-not-granted", story.Registry+" request-not-granted")
	}
	state, err := t.sites.State()
	t.Must(err)
	r.Expect(cmp.Equal(want, state), "the sites to have %+v, got %+v", want, state)

	slices.Sort(denials)
	for _, record := range []harness.Result{r, harness.ParseResult(r.Outcome, log)} {
		var got []string
		for _, d := range record.Network.Denied {
			got = append(got, d.Host+" "+d.Reason)
		}
		slices.Sort(got)
		r.Expect(slices.Equal(got, denials), "the denials %q, got %q", denials, got)
	}
	for _, flow := range r.Network.Allowed {
		decrypted := t.has(withRules) || t.has(outsideToken) && flow.Host == story.Forge
		r.Expect(flow.Requests > 0 == decrypted, "only a host with a rule or a credential to be decrypted, got %+v", flow)
	}
}

// expectRoute checks that all traffic, the image's included, went through the proxy or that none did.
func (t *trial) expectRoute(r harness.Result, tunnels string, pulled bool) {
	clients := t.sites.Clients()
	r.Expect(slices.Contains(clients, lab.Host4) == t.has(direct), "direct connections only without a proxy, got some from %v", clients)
	r.Expect(pulled == t.has(inImage), "a pull only for an image")
	for host, reached := range map[string]bool{story.Forge: true, story.Registry: true, t.registry.Name: pulled, "forbidden.example": false} {
		want := reached && t.has(proxied)
		r.Expect(strings.Contains(tunnels, "CONNECT "+host) == want, "a tunnel to %s to be %v:\n%s", host, want, tunnels)
	}
	r.Expect(!t.Asked("forbidden.example"), "the unlisted name to stay inside")
}

func (t *trial) expectFiles(r harness.Result, log string) {
	const edited = "work/app/app.sh"
	r.Expect(t.Exists("work/app") == t.has(written), "the host's folder to change only without an overlay")
	listed := strings.Contains(log, `{"path":"`+t.Path(edited)+`","change":"added"}`)
	r.Expect(listed != t.has(written), "changes to be listed only for an overlay, got %s", log)
	r.Expect(!t.Exists(t.rootfs[t.owner]+"/tmp/report"), "no change in the folder of --rootfs")
	if t.has(overlayKept) {
		t.Postern("diff", "kept").Exits(0).Says("+" + story.Fixed)
		t.Postern("apply", "kept").Exits(0).Says("left out").Expect(!t.Exists("work/app/.git/config"), "nothing that would run code")
	}
	if !t.has(overlayDropped) {
		t.Exec("sh", "-ec", `stat -c %u "$0"; cat "$0"`, edited).Prints(fmt.Sprint(t.owner, "\n", story.Fixed))
	}
}

// expectCaller checks that the server and the store had their part in the call.
func (t *trial) expectCaller(r harness.Result, log string) {
	r.Expect(strings.Contains(log, `"image":"`+t.image) == t.has(inImage), "the log to name just an image that ran, got %s", log)
	if t.has(served) {
		warm := t.server.Metric("postern_prepared_starts_total") == 1
		r.Expect(warm == t.startsPrepared(), "a prepared start to be %v", t.startsPrepared())
	}
	if t.has(installed) {
		t.Postern("calls", "--json").Exits(0).Says(r.ID)
		t.Postern("denials", "--installation", harness.Installation).Exits(0).Says("forbidden.example")
	}
}
