package authority

import (
	"database/sql"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/code"
)

// AgentRun is a stretch of an agent's work, during which the installations that
// it uses keep their package and their access.
type AgentRun struct {
	Name          string   `json:"name"`
	Installations []string `json:"installations"`
	Started       string   `json:"started"`
	// Expires is when it ends by itself, if it does.
	Expires string `json:"expires,omitempty"`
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
	now, err := t.now()
	if err != nil {
		return run, err
	}
	var id string
	err = t.each(`SELECT installation, started, COALESCE(expires, '') FROM agent_runs
		WHERE name = $1 AND (expires IS NULL OR expires > $2) ORDER BY installation`, []any{name, timeText(now)},
		[]any{&id, &run.Started, &run.Expires}, func() error {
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
	runs, err := list(s, func(t tx, name string) (AgentRun, error) {
		run, err := t.agentRun(name)
		if _, expired := errors.AsType[Refusal](err); expired {
			return run, nil
		}
		return run, err
	}, "SELECT DISTINCT name FROM agent_runs ORDER BY name")
	return slices.DeleteFunc(runs, func(run AgentRun) bool { return run.Installations == nil }), err
}

// StartAgentRun freezes installations until EndAgentRun, or for at most lifetime if that is not 0.
func (s *Store) StartAgentRun(actor, name string, installations []string, lifetime time.Duration) (AgentRun, error) {
	run := AgentRun{Name: name, Installations: slices.Compact(slices.Sorted(slices.Values(installations)))}
	a := &act{actor: actor, action: "agent-run.start", subject: name, workspaces: run.workspaces(), after: &run}
	err := s.change(a, func(t tx) error {
		now, err := t.now()
		if err != nil {
			return err
		}
		if run.Started = timeText(now); lifetime > 0 {
			run.Expires = timeText(now.Add(lifetime))
		}
		if err := checkName("agent-run", name); err != nil {
			return err
		}
		if err := t.dropExpiredAgentRuns(); err != nil {
			return err
		}
		if err := t.checkAbsent("agent-run", name, "SELECT name FROM agent_runs WHERE name = $1"); err != nil {
			return err
		}
		for _, id := range run.Installations {
			if _, err := t.installation(id); err != nil {
				return err
			}
			err := t.exec("INSERT INTO agent_runs (name, installation, started, expires) VALUES ($1, $2, $3, NULLIF($4, ''))",
				name, id, run.Started, run.Expires)
			if err != nil {
				return err
			}
		}
		return nil
	})
	return run, err
}

// dropExpiredAgentRuns frees their names, and lets their installations be deleted.
func (t tx) dropExpiredAgentRuns() error {
	now, err := t.now()
	if err != nil {
		return err
	}
	return t.exec("DELETE FROM agent_runs WHERE expires <= $1", timeText(now))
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
	now, err := t.now()
	if err != nil {
		return nil, err
	}
	holders, err := t.column(`SELECT 'agent-run ' || name FROM agent_runs
		WHERE installation = $1 AND (expires IS NULL OR expires > $2) ORDER BY name`, id, timeText(now))
	if err != nil {
		return nil, err
	}
	live, err := t.liveRuns(id)
	for _, run := range live {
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
