//go:build integration

package cli

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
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
	Result *harness.Result
}

// decodeInto checks for success and reads stdout into value.
func decodeInto(o harness.Outcome, value any) harness.Outcome {
	o.T.Helper()
	err := json.Unmarshal([]byte(o.Out), value)
	return o.Exits(0).Expect(err == nil, "JSON: %v", err)
}

// busy starts a run that has made one connection and been denied another.
func busy(h *harness.Host) *harness.Live {
	h.Helper()
	return h.Start("-a web.example", "sh", "-c", "curl -s "+lab.Forbidden4+" web.example >/dev/null; echo ready; cat")
}

func TestPsListsLiveRuns(t *testing.T) {
	h := harness.New(t)
	h.Postern("ps", "--json").Prints("[]")
	first, second := busy(h), h.Idle("")

	var runs []runRecord
	decodeInto(h.Postern("ps", "--json"), &runs).Expect(len(runs) == 2 && runs[1].ID == second.ID &&
		runs[0].ID == first.ID && runs[0].PID == first.Cmd.Process.Pid && runs[0].User == "root" &&
		runs[0].Started != "" && runs[0].Denials == 1 && runs[0].Command[0] == "sh", "both runs, oldest first")
	table := h.Postern("ps")
	table.Expect(table.Cell("DENIALS", first.ID) == "1" && table.Cell("STATUS", second.ID) == "running", "aligned columns")

	first.Wait().Exits(0)
	table = h.Postern("ps")
	table.Says(second.ID).Expect(!strings.Contains(table.Out, first.ID), "no ended run")
	table = h.Postern("ps", "--all")
	table.Expect(table.Cell("STATUS", first.ID) == "exited", "the ended run")
}

func TestInspectShowsALiveRunWithoutNft(t *testing.T) {
	h := harness.New(t)
	run := busy(h)
	h.Env = []string{"PATH=/absent"}
	table := h.Postern("inspect", run.ID).Exits(0).Says("table inet postern", lab.Web4+` . 443 comment "web.example"`)
	table.Expect(table.Cell("NAMES", lab.Web4) == "web.example" && table.Cell("PACKETS", "denied") == "1" &&
		table.Cell("CONNECTIONS", "web.example") == "1" && table.Cell("REASON", "-") == "not-granted", "aligned tables")

	var record runRecord
	out := decodeInto(h.Postern("inspect", run.ID, "--json"), &record)
	out.Expect(strings.Contains(record.Ruleset, "policy drop") && len(record.Counters) == 3, "the ruleset and its counters")
	out.Expect(len(record.Learned) == 1 && record.Learned[0].Address == lab.Web4 &&
		slices.Equal(record.Learned[0].Names, []string{"web.example"}), "one learned address")
}

func TestStopEndsOneRun(t *testing.T) {
	h := harness.New(t)
	spared, run := h.Idle(""), h.Start("--grace 100ms", "sh", "-c", "trap '' TERM; echo ready; cat")
	var record runRecord
	decodeInto(h.Postern("stop", run.ID, "--json"), &record).Expect(record.ID == run.ID && record.Status == "stopped", "the stopped run")
	run.Result().Ends("stopped", 137)
	h.Postern("stop", run.ID).Exits(1).Says("no live run")
	h.Postern("inspect", "absent", "--json").Exits(1).Says("NOT_FOUND")
	if got := spared.Ask("still here"); got != "still here" {
		t.Errorf("the other run said %q", got)
	}
	h.Postern("stop", spared.ID).Prints("")
	spared.Result().Ends("stopped", 143)
}

func TestEndedRunKeepsItsResultWithoutOutput(t *testing.T) {
	h := harness.New(t)
	id := h.Sh("-a web.example", "curl -s other.example web.example; exit 3").ID
	var record runRecord
	out := decodeInto(h.Postern("inspect", id, "--json"), &record)
	out.Expect(record.Result != nil && record.Result.ExitCode == 3 && len(record.Result.Network.Denied) == 1, "the result")
	out.Expect(!strings.Contains(out.Out, "hello from"), "no output")
	h.Postern("inspect", id).Exits(0).Says("exit status 3", "other.example", "not-granted")
}
