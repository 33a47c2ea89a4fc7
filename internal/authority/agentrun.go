package authority

import (
	"database/sql"
	"slices"
	"strings"

	"github.com/postern/postern/internal/code"
)

// AgentRun is a stretch of an agent's work, during which the installations that
// it uses keep their package and their access.
type AgentRun struct {
	Name          string   `json:"name"`
	Installations []string `json:"installations"`
	Started       string   `json:"started"`
}

func (r AgentRun) workspaces() (names []string) {
	for _, id := range r.Installations {
		name, _, _ := strings.Cut(id, "/")
		names = append(names, name)
	}
	return slices.Compact(names)
}

func (t tx) agentRun(name string) (AgentRun, error) {
	run := AgentRun{Name: name}
	var id string
	err := t.each("SELECT installation, started FROM agent_runs WHERE name = $1 ORDER BY installation", []any{name},
		[]any{&id, &run.Started}, func() error {
			run.Installations = append(run.Installations, id)
			return nil
		})
	if err == nil && run.Installations == nil {
		err = sql.ErrNoRows
	}
	return run, notFound(err, "agent-run", name)
}

// AgentRuns lists the open ones.
func (s *Store) AgentRuns() ([]AgentRun, error) {
	return list(s, tx.agentRun, "SELECT DISTINCT name FROM agent_runs ORDER BY name")
}

// StartAgentRun freezes installations until EndAgentRun.
func (s *Store) StartAgentRun(actor, name string, installations []string) (AgentRun, error) {
	run := AgentRun{Name: name, Installations: slices.Compact(slices.Sorted(slices.Values(installations))), Started: now()}
	a := &act{actor: actor, action: "agent-run.start", subject: name, workspaces: run.workspaces(), after: run}
	return run, s.change(a, func(t tx) error {
		if err := checkName("agent-run", name); err != nil {
			return err
		}
		if err := t.checkAbsent("agent-run", name, "SELECT name FROM agent_runs WHERE name = $1"); err != nil {
			return err
		}
		for _, id := range run.Installations {
			if _, err := t.installation(id); err != nil {
				return err
			}
			if err := t.exec("INSERT INTO agent_runs VALUES ($1, $2, $3)", name, id, run.Started); err != nil {
				return err
			}
		}
		return nil
	})
}

// EndAgentRun returns the agent-run as it was.
func (s *Store) EndAgentRun(actor, name string) (run AgentRun, err error) {
	a := &act{actor: actor, action: "agent-run.end", subject: name}
	err = s.change(a, func(t tx) error {
		if run, err = t.agentRun(name); err != nil {
			return err
		}
		a.before, a.workspaces = run, run.workspaces()
		return t.exec("DELETE FROM agent_runs WHERE name = $1", name)
	})
	return run, err
}

// frozenBy names each thing that freezes an installation. It is never nil.
func (t tx) frozenBy(id string) ([]string, error) {
	holders, err := t.column("SELECT 'agent-run ' || name FROM agent_runs WHERE installation = $1 ORDER BY name", id)
	for _, run := range t.store.liveRuns(id) {
		holders = append(holders, "run "+run.ID)
	}
	return holders, err
}

func (t tx) checkNotFrozen(id string) error {
	holders, err := t.frozenBy(id)
	if len(holders) > 0 {
		return refuse(code.Frozen, "wait for that to end, or end it with `postern agent-run end` or `postern stop`",
			"%s is frozen by %s", id, strings.Join(holders, ", "))
	}
	return err
}
