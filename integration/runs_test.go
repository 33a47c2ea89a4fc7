//go:build integration

package integration

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/lab"
)

// runRecord is what ps, inspect and stop print as JSON.
type runRecord struct {
	ID, Status, User, Started, Ruleset string
	PID, Denials                       int
	Command                            []string
	Learned                            []struct {
		Address string
		Names   []string
	}
	Counters []struct {
		Name    string
		Packets int
	}
	Result *result
}

// decode checks for success and reads stdout into value.
func (o outcome) decode(value any) outcome {
	o.t.Helper()
	err := json.Unmarshal([]byte(o.stdout), value)
	return o.exits(0).expect(err == nil, "JSON: %v", err)
}

// busy starts a run that has made one connection and been denied another.
func (h *host) busy() *live {
	h.Helper()
	return h.start("-a web.example", "sh", "-c", "curl -s "+lab.Forbidden4+" web.example >/dev/null; echo ready; cat")
}

func TestPsListsLiveRuns(t *testing.T) {
	h := newHost(t)
	h.postern("ps", "--json").prints("[]")
	first, second := h.busy(), h.idle("")

	var runs []runRecord
	h.postern("ps", "--json").decode(&runs).expect(len(runs) == 2 && runs[1].ID == second.id &&
		runs[0].ID == first.id && runs[0].PID == first.cmd.Process.Pid && runs[0].User == "root" &&
		runs[0].Started != "" && runs[0].Denials == 1 && runs[0].Command[0] == "sh", "both runs, oldest first")
	table := h.postern("ps")
	table.expect(table.cell("DENIALS", first.id) == "1" && table.cell("STATUS", second.id) == "running", "aligned columns")

	first.wait().exits(0)
	table = h.postern("ps")
	table.says(second.id).expect(!strings.Contains(table.stdout, first.id), "no ended run")
	table = h.postern("ps", "--all")
	table.expect(table.cell("STATUS", first.id) == "exited", "the ended run")
}

func TestInspectShowsALiveRunWithoutNft(t *testing.T) {
	h := newHost(t)
	run := h.busy()
	h.env = []string{"PATH=/absent"}
	table := h.postern("inspect", run.id).exits(0).says("table inet postern", lab.Web4+` . 443 comment "web.example"`)
	table.expect(table.cell("NAMES", lab.Web4) == "web.example" && table.cell("PACKETS", "denied") == "1" &&
		table.cell("CONNECTIONS", "web.example") == "1" && table.cell("REASON", "-") == "not-granted", "aligned tables")

	var record runRecord
	out := h.postern("inspect", run.id, "--json").decode(&record)
	out.expect(strings.Contains(record.Ruleset, "policy drop") && len(record.Counters) == 3, "the ruleset and its counters")
	out.expect(len(record.Learned) == 1 && record.Learned[0].Address == lab.Web4 && slices.Equal(record.Learned[0].Names, []string{"web.example"}), "one learned address")
}

func TestStopEndsOneRun(t *testing.T) {
	h := newHost(t)
	spared, run := h.idle(""), h.start("--grace 100ms", "sh", "-c", "trap '' TERM; echo ready; cat")
	var record runRecord
	h.postern("stop", run.id, "--json").decode(&record).expect(record.ID == run.id && record.Status == "stopped", "the stopped run")
	run.result().ends("stopped", 137)
	h.postern("stop", run.id).exits(1).says("no live run")
	h.postern("inspect", "absent", "--json").exits(1).says("NOT_FOUND")
	if got := spared.ask("still here"); got != "still here" {
		t.Errorf("the other run said %q", got)
	}
	h.postern("stop", spared.id).prints("")
	spared.result().ends("stopped", 143)
}

func TestEndedRunKeepsItsResultWithoutOutput(t *testing.T) {
	h := newHost(t)
	id := h.sh("-a web.example", "curl -s other.example web.example; exit 3").ID
	var record runRecord
	out := h.postern("inspect", id, "--json").decode(&record)
	out.expect(record.Result != nil && record.Result.ExitCode == 3 && len(record.Result.Network.Denied) == 1, "the result")
	out.expect(!strings.Contains(out.stdout, "hello from"), "no output")
	h.postern("inspect", id).exits(0).says("exit status 3", "other.example", "not-granted")
}
