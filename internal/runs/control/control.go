// Package control is the protocol on a live run's socket, by which `postern ps`,
// `inspect`, `stop` and `update` reach it: one JSON request and one response.
package control

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/postern/postern/firewall"
	"github.com/postern/postern/policy"
)

// ErrNoRun is returned when no live run has the id.
var ErrNoRun = errors.New("no such live run")

// Op is what a request asks of a run.
type Op string

// The operations.
const (
	Describe Op = "describe"
	Inspect  Op = "inspect"
	Stop     Op = "stop"
	Update   Op = "update"
)

// Request is the one question asked on a connection to a control socket.
type Request struct {
	Op Op `json:"op"`
	// Policy is for Update. Without it, an installation's run reloads its own.
	Policy *policy.Source `json:"policy,omitempty"`
}

// Run describes a run, live or ended. Its JSON is what `ps` and `inspect` print.
type Run struct {
	ID           string    `json:"id"`
	PID          int       `json:"pid"`
	User         string    `json:"user"`
	Started      time.Time `json:"started,omitzero"`
	Command      []string  `json:"command"`
	Installation string    `json:"installation"`
	Denials      int       `json:"denials"`
	// Status is "waiting", "running", or that of the result.
	Status string `json:"status"`
	// These are as in the result.
	Labels   map[string]string `json:"labels,omitempty"`
	Image    string            `json:"image,omitempty"`
	Ref      string            `json:"ref,omitempty"`
	Actor    string            `json:"actor,omitempty"`
	AgentRun string            `json:"agentRun,omitempty"`

	// A live run has these, on Inspect.
	Policy  json.RawMessage `json:"policy,omitempty"`
	Network json.RawMessage `json:"network,omitempty"`
	*firewall.Snapshot
	// An ended run has this.
	Result json.RawMessage `json:"result,omitempty"`
}

// Response is the answer.
type Response struct {
	Run    Run            `json:"run"`
	Report *policy.Report `json:"report,omitempty"`
	Error  string         `json:"error,omitempty"`
}
