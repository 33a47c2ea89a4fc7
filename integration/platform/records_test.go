//go:build integration

package platform

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/integration/internal/harness"
)

// runRecord is what says whose run it was, in a result, a line of the log, or an answer of ps.
type runRecord struct {
	ID, Status, Started, User          string
	Installation, Ref, Actor, AgentRun string
	ExitCode                           int
	Labels                             map[string]string
	Command                            []string
	Stdout                             map[string]any
	Errors                             []harness.Problem
}

func parseRecords(h *harness.Host, text string) (all []runRecord) {
	h.Helper()
	for line := range strings.Lines(text) {
		var record runRecord
		if line == "\n" {
			continue
		} else if err := json.Unmarshal([]byte(line), &record); err != nil {
			h.Fatalf("%v in the line %.300s", err, line)
		}
		all = append(all, record)
	}
	return all
}

// recorded runs postern, and returns the log's only line, once it has checked that the result agrees.
func recorded(h *harness.Host, flags string, argv ...string) (harness.Outcome, runRecord) {
	h.Helper()
	name, before := harness.NewID(), time.Now().Add(-time.Millisecond)
	out := h.Exec(harness.RunArgv("--json --log "+name+" "+flags, argv)...)
	lines := parseRecords(h, h.Read(name))
	if len(lines) != 1 {
		h.Fatalf("want one line, got %+v", lines)
	}
	line, result := lines[0], harness.Decode[runRecord](out)
	started, err := time.Parse("2006-01-02T15:04:05.000Z", line.Started)
	out.Expect(err == nil && started.After(before) && started.Before(time.Now()), "the time of the start, got %q", line.Started)
	head := func(r runRecord) []string {
		return []string{r.ID, r.Status, r.Started, r.User, r.Installation, r.Ref, r.Actor, r.AgentRun}
	}
	out.Expect(slices.Equal(head(line), head(result)) && maps.Equal(line.Labels, result.Labels) && line.ExitCode == out.Exit,
		"the result in the log, got %+v", line)
	out.Expect(line.Stdout["text"] == nil && result.Command == nil, "output only in the result, and the command only in the log")
	out.Out += h.Read(name)
	return out, line
}

func TestARunIsRecordedWithItsUserAndLabels(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		labels := map[string]string{"job": "a=b,c", "ci.example/empty": ""}
		const flags = "--label job=a=b,c --label ci.example/empty= "
		user := strings.TrimSpace(h.Sh("", "echo $USER").Out)
		for more, status := range map[string]string{
			"": "exited", "--read missing": "refused", "--allow *": "refused", "--name ../up": "refused", "--bogus": "refused",
		} {
			out, line := recorded(h, flags+more, "true")
			out.Expect(line.Status == status && line.User == user && maps.Equal(line.Labels, labels) && line.Actor == "" &&
				slices.Equal(line.Command, []string{"true"}), "%s for %s with the labels, got %+v", status, user, line)
			_, second, _ := strings.Cut(out.Out, "\n")
			h.FitsSchema("result", second)
		}
		run := h.Idle(flags)
		table := h.Postern("ps")
		table.Expect(table.Cell("LABELS", run.ID) == "ci.example/empty=,job=a=b,c", "the labels")
		run.Wait().Ends("exited", 0)
		h.Postern("inspect", run.ID).Says("Labels:", "job=a=b,c")
	})
	out, line := recorded(harness.New(t), "--user nobody", "true")
	out.Expect(line.User == "nobody" && line.Labels == nil, "the command's user")
}

func TestACallIsRecordedWithItsInstallationAndActor(t *testing.T) {
	harness.EachStore(t, func(h *harness.Host) {
		h.Install("auth: [TOKEN]", "--auth", "TOKEN=file:"+h.Write("token", "s3cret-of-the-admin"))
		h.Postern("agent-run", "start", "night", "--installation", harness.Installation, "--actor", "admin").Exits(0)
		flags := "--label job=7 --actor bob --installation " + harness.Installation
		out, line := recorded(h, flags+" --agent-run night", "echo", "s3cret-of-the-admin")
		out.Exits(0).Expect(line.Installation == harness.Installation && strings.Contains(line.Ref, "sha256:") && line.Actor == "bob" &&
			line.AgentRun == "night" && line.Labels["job"] == "7", "who called what, got %+v", line)
		out.Expect(slices.Equal(line.Command, []string{"/usr/bin/env", "echo", "[masked:TOKEN]"}), "the whole command, masked")
		h.Postern("inspect", line.ID).Says(line.Ref, "bob", "night")
		for _, more := range []string{"", "--allow web.example", "--name ../up", "--bogus"} {
			out, line = recorded(h, flags+" --agent-run absent "+more, "true")
			out.Exits(125).Expect(line.Installation == harness.Installation && line.Actor == "bob" && line.AgentRun == "absent" &&
				line.Labels["job"] == "7", "who was refused, got %+v", line)
		}
	})
}

func TestABadLabelRefusesTheRun(t *testing.T) {
	h := harness.New(t)
	for flags, why := range map[string]string{"--label job": "KEY=VALUE", "--label a=1 --label a=2": "twice", "--label a=\x1b": "control"} {
		h.Run("--write . "+flags, "touch", "started").Refused("INVALID_VALUE").Says(why).Expect(!h.Exists("started"), "no start")
	}
}

func TestRecordsMaskSecretsEvenIfTheRunIsRefused(t *testing.T) {
	const secret = "tok-5f1c9a77e3"
	h := harness.New(t)
	h.Env = []string{"TOKEN=" + secret}
	h.Write("good.yaml", "secrets: [TOKEN]")
	h.Write("bad.yaml", "secrets: [TOKEN]\nnetwork: [")
	for _, flags := range []string{
		"--secret TOKEN", "--secret TOKEN@web.example -a web.example", "-p good.yaml", "-p bad.yaml", "-p good.yaml --name ../up",
		"--secret TOKEN --user absent", "--secret TOKEN --allow *", "--secret TOKEN --result no/folder",
		"--env OTHER=" + secret + " --secret OTHER --allow *",
	} {
		out, line := recorded(h, "--label note="+secret+" "+flags, "echo", "Bearer "+secret)
		out.Expect(strings.HasPrefix(line.Labels["note"], "[masked:") && strings.HasPrefix(line.Command[1], "Bearer [masked:"), "masks")
		out.Expect(!strings.Contains(out.Out+h.Postern("inspect", "--json", line.ID).Out, secret), "no secret in any record")
	}
	for _, flags := range []string{"-p absent.yaml", "--secrt TOKEN", "-p bad.yaml --name ../up"} {
		out, line := recorded(h, flags, "echo", secret)
		out.Exits(125).Expect(slices.Equal(line.Command, []string{"echo"}), "only the program, got %q", line.Command)
	}
}

func TestTheManualSaysWhatAJobTalkedTo(t *testing.T) {
	h := harness.New(t)
	for _, flags := range []string{"job=nightly -a git.example", "job=nightly -a web.example", "job=nightly -a web.example", "job=b -a other.example"} {
		h.Run("--log runs.jsonl --label "+flags, "curl", "-s", "git.example", "web.example", "other.example")
	}
	// The first run was long ago.
	log := h.Read("runs.jsonl")
	h.Write("runs.jsonl", strings.Replace(log, `"started":"20`, `"started":"19`, 1))
	h.Exec("sh", "-ec", h.Examples("docs/records.md")[1].Text).Prints("web.example\t80\ttcp\t2")

	h.Write("runs.jsonl", log[:40]+"\n"+log+log[:200])
	h.Postern("suggest", "runs.jsonl").Exits(0).Says("git.example", "other.example", "2 of its lines were cut short")
}
