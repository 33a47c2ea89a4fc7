package authority

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/runner"
)

// Call is the record of a call that ran.
type Call struct {
	ID int64
	// Time is when it was recorded.
	Time string
	// record is a callRecord in JSON. It is not decoded, so a newer postern's fields are kept.
	record string
}

// MarshalJSON writes the call's result, with the row's id and time.
func (c Call) MarshalJSON() ([]byte, error) {
	return fmt.Appendf(nil, `{"id":%d,"time":%q,%s`, c.ID, c.Time, strings.TrimPrefix(c.record, "{")), nil
}

// CallSummary is the part of a record that every call has, even a lost one.
type CallSummary struct {
	Run           string `json:"run"`
	Status        string `json:"status"`
	Started       string `json:"started"`
	Installation  string `json:"installation"`
	Ref           string `json:"ref"`
	Actor         string `json:"actor"`
	AgentRun      string `json:"agentRun,omitempty"`
	NetworkAccess string `json:"networkAccess"`
	// ExitCode is nil for a lost call.
	ExitCode *int `json:"exitCode,omitempty"`
}

// Summary is empty if the record was damaged.
func (c Call) Summary() (summary CallSummary) {
	_ = json.Unmarshal([]byte(c.record), &summary)
	return summary
}

// callRecord is a result whose "id" is called "run", as the row has an id of its own.
type callRecord struct {
	runner.Result
	ID            string `json:"id,omitempty"`
	Run           string `json:"run"`
	NetworkAccess string `json:"networkAccess"`
	// Token is the same in a lost call's record and in the one that replaces it.
	Token string `json:"call"`
}

// lost is the status of a call whose postern ended without recording it.
const lost = "lost"

// callNote is the record of a call in case it is lost. It is kept with the mark of the live run.
type callNote struct {
	CallSummary
	// Token tells calls apart, which the run's id does not: a name can be used again.
	Token string `json:"call"`
}

// note starts the session's record, and returns what recordLost needs.
func (c *Session) note(i Installation) string {
	c.history.version = i.Version
	c.history.note = callNote{Token: rand.Text(), CallSummary: CallSummary{
		Run: c.request.Run, Status: lost, Started: timeText(time.Now()), Installation: i.ID, Ref: i.Ref,
		Actor: c.request.Actor, AgentRun: c.request.AgentRun, NetworkAccess: i.NetworkAccess,
	}}
	note, _ := json.Marshal(c.history.note) //nolint:errchkjson // it is plain data
	return string(note)
}

// recordLost records the call whose mark was found dead, unless it has a record.
func (t tx) recordLost(note string) error {
	var call callNote
	if json.Unmarshal([]byte(note), &call) != nil || call.Token == "" {
		return nil //nolint:nilerr // the mark is an older postern's, which says nothing about its call
	}
	return t.insertCall(call, note)
}

func (t tx) insertCall(call callNote, record string) error {
	at, err := t.nowText()
	if err != nil {
		return err
	}
	id, err := t.nextID("calls")
	if err != nil {
		return err
	}
	// The counter's lock is held, so no other record of the call can arrive in between.
	if call.Status != lost {
		if err := t.exec("DELETE FROM calls WHERE token = $1", call.Token); err != nil {
			return err
		}
	}
	workspace, _, _ := strings.Cut(call.Installation, "/")
	return t.exec(`INSERT INTO calls (id, token, at, workspace, installation, lost, record_json)
		VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (token) DO NOTHING`,
		id, call.Token, at, workspace, call.Installation, bit(call.Status == lost), record)
}

// recordTimeout bounds the wait for a store that is locked or away, as the call's result is waiting.
const recordTimeout = 15 * time.Second

// Record stores the result of the session's call, and its denials, in one transaction.
// It comes before Close, so that a call always has either a mark or a record.
// If it fails, Close leaves the mark, and the call is later recorded as lost.
func (c *Session) Record(result runner.Result) error {
	call := c.history.note
	call.Status = string(result.Status)
	record, err := json.Marshal(callRecord{
		Result: result.WithoutOutput(), Run: result.ID, NetworkAccess: call.NetworkAccess, Token: call.Token,
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), recordTimeout)
	defer cancel()
	denials := c.history.finish(result.Network.Denied)
	var omitted int64
	// Omitted also counts allowed flows, so it tells of denials only if their list is full.
	if len(result.Network.Denied) >= mostPending {
		omitted = int64(result.Network.Omitted)
	}
	write := func(t tx) error {
		// A commit can succeed although its answer is lost.
		if done, err := t.column("SELECT token FROM calls WHERE token = $1 AND lost = 0", call.Token); err != nil || len(done) > 0 {
			return err
		}
		if err := t.keepDenials(call.Installation, c.history.version, denials, omitted); err != nil {
			return err
		}
		return t.insertCall(call, string(record))
	}
	for {
		err = c.store.transact(ctx, recording, write)
		if !worthRetrying(err) || !pause(ctx, 250*time.Millisecond) {
			c.abandoned = err != nil
			return err
		}
	}
}

// Calls yields those of a workspace or an installation, or all if both are empty, in the order of their ids.
func (s *Store) Calls(workspace, installation string, w Window) iter.Seq2[Call, error] {
	if err := s.sweep(); err != nil {
		return func(yield func(Call, error) bool) { yield(Call{}, err) }
	}
	return pages(s, w, func(t tx, w Window) (calls []Call, last int64, err error) {
		if workspace != "" && installation != "" && !strings.HasPrefix(installation, workspace+"/") {
			return nil, 0, refuse(code.NotFound, "", "the workspace %q has no installation %q", workspace, installation)
		}
		kind, name := "workspace", workspace
		if installation != "" {
			kind, name = "installation", installation
		}
		var c Call
		clauses, args, err := t.clauses(w, "id", kind, name)
		if err != nil {
			return nil, 0, err
		}
		err = t.each("SELECT id, at, record_json FROM calls"+clauses, args, []any{&c.ID, &c.Time, &c.record}, func() error {
			calls = append(calls, c)
			return nil
		})
		if err == nil && len(calls) == 0 {
			err = t.checkFilter(kind, name)
		}
		return calls, c.ID, err
	})
}
