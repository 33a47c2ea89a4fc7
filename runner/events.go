package runner

import (
	"sync"
	"time"

	"github.com/postern/postern/policy"
)

// Event is something that happened during a run. Its JSON is one line of
// `postern run --events`.
type Event struct {
	// Type is "started", "allowed", "denied", "updated" or "ended". Each
	// distinct destination, or refused request, is reported once; the result has the counts.
	Type string    `json:"type"`
	Time time.Time `json:"time"`
	ID   string    `json:"id"`

	// For "allowed" and "denied", as in [Flow] and [Denial].
	Host     string `json:"host,omitempty"`
	Address  string `json:"address,omitempty"`
	Port     int    `json:"port,omitempty"`
	Protocol string `json:"protocol,omitempty"`
	Grant    string `json:"grant,omitempty"`
	Reason   string `json:"reason,omitempty"`
	Binary   string `json:"binary,omitempty"`
	// For "denied", if a request was refused. Path has no query.
	Method string `json:"method,omitempty"`
	Path   string `json:"path,omitempty"`
	Ref    string `json:"ref,omitempty"`

	// For "started".
	Warnings []policy.Problem `json:"warnings,omitempty"`
	// For "ended".
	Status   Status `json:"status,omitempty"`
	ExitCode *int   `json:"exitCode,omitempty"`
}

func (f Flow) event() Event {
	return Event{Type: "allowed", Host: f.Host, Address: f.Address, Port: f.Port, Protocol: f.Protocol, Grant: f.Grant, Binary: f.Binary}
}

func (d Denial) event() Event {
	return Event{
		Type: "denied", Host: d.Host, Address: d.Address, Port: d.Port, Protocol: d.Protocol, Reason: d.Reason, Binary: d.Binary,
		Method: d.Method, Path: d.Path, Ref: d.Ref,
	}
}

// lastEventWait is how long the end of a run waits for a slow OnEvent.
const lastEventWait = 2 * time.Second

// eventQueue never blocks a sender. It needs no size limit: the ledger limits
// the events that a command can cause, and the others come from the operator.
type eventQueue struct {
	id      string
	deliver func(Event)

	mu      sync.Mutex
	waiting []Event
	// open is false until "started", which has to come first although the
	// command may be denied something before PID 1 reports its start.
	open bool
	// idle is set while a goroutine is delivering, which closes it when done.
	idle chan struct{}
}

func newEventQueue(id string, deliver func(Event)) *eventQueue {
	return &eventQueue{id: id, deliver: deliver}
}

func (q *eventQueue) begin(started Event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	early := q.waiting
	q.waiting, q.open = nil, true
	if len(early) > 0 {
		started.Time = early[0].Time
	}
	q.push(append([]Event{started}, early...)...)
}

func (q *eventQueue) send(event Event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.push(event)
}

func (q *eventQueue) end(result Result) {
	q.mu.Lock()
	q.open = true
	q.push(Event{Type: "ended", Status: result.Status, ExitCode: &result.ExitCode})
	idle := q.idle
	q.mu.Unlock()
	if idle == nil {
		return
	}
	select {
	case <-idle:
	case <-time.After(lastEventWait):
		q.mu.Lock()
		q.waiting = nil
		q.mu.Unlock()
	}
}

// push needs q.mu.
func (q *eventQueue) push(events ...Event) {
	if q.deliver == nil {
		return
	}
	for _, event := range events {
		event.ID = q.id
		if event.Time.IsZero() {
			event.Time = time.Now().UTC()
		}
		q.waiting = append(q.waiting, event)
	}
	if q.open && q.idle == nil {
		q.idle = make(chan struct{})
		go q.drain()
	}
}

func (q *eventQueue) drain() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.waiting) > 0 {
		event := q.waiting[0]
		q.waiting = q.waiting[1:]
		q.mu.Unlock()
		q.deliver(event)
		q.mu.Lock()
	}
	close(q.idle)
	q.idle = nil
}
