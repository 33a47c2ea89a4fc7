package harness

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
)

// Outcome is how a program ended. Its checks chain, and a failed one shows all of it.
type Outcome struct {
	T        *testing.T
	argv     []string
	Exit     int
	Out, Err string
}

func (o Outcome) Expect(ok bool, format string, args ...any) Outcome {
	o.T.Helper()
	if !ok {
		o.T.Errorf("want %s\ncommand: %q\nstatus:  %d\nstdout:  %.2000s\nstderr:  %.2000s",
			fmt.Sprintf(format, args...), o.argv, o.Exit, o.Out, o.Err)
	}
	return o
}

func (o Outcome) Exits(status int) Outcome {
	o.T.Helper()
	return o.Expect(o.Exit == status, "status %d", status)
}

// Prints checks for success and for this stdout, apart from surrounding space.
func (o Outcome) Prints(text string) Outcome {
	o.T.Helper()
	return o.Expect(o.Exit == 0 && strings.TrimSpace(o.Out) == strings.TrimSpace(text), "status 0 and stdout %q", text)
}

// Fails checks that the command itself ran and failed, as opposed to postern.
func (o Outcome) Fails() Outcome {
	o.T.Helper()
	return o.Expect(o.Exit != 0 && (o.Exit < 123 || o.Exit > 127), "the command to run and fail")
}

// Says checks that each text is somewhere in the two streams.
func (o Outcome) Says(texts ...string) Outcome {
	o.T.Helper()
	for _, text := range texts {
		o.Expect(strings.Contains(o.Out+o.Err, text), "%q in the output", text)
	}
	return o
}

// Result is a run's JSON result with its outcome. It is declared here, not
// imported, so that a renamed field fails the tests.
type Result struct {
	Outcome `json:"-"`
	// JSON is the whole result as postern wrote it.
	JSON string `json:"-"`

	Version, ExitCode        int
	ID, Status, PolicyDigest string
	Signal                   any
	DurationMs               *int
	Stdout, Stderr           Stream
	Network                  struct {
		Allowed []Flow
		Denied  []Denial
		Omitted int
	}
	SecretsSeen      []string
	Usage            struct{ CPUMs, PeakMemoryBytes int64 }
	Errors, Warnings []Problem
}

type Stream struct {
	Text, Base64 string
	Bytes        int
	Truncated    bool
}

type Flow struct {
	Requests                                    int
	Host, Address, Protocol, Grant, Binary      string
	Port, Connections, BytesSent, BytesReceived int
}

type Denial struct {
	Host, Address, Protocol, Reason, Binary string
	Port, Count                             int
}

type Problem struct {
	Path, Code, Message, Hint string
	Line, Column              int
}

func ParseResult(o Outcome, text string) Result {
	o.T.Helper()
	r := Result{Outcome: o, JSON: text}
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		o.Expect(false, "a JSON result: %v", err)
		o.T.FailNow()
	}
	o.Expect(r.ExitCode == o.Exit, "exitCode %d to be postern's status", r.ExitCode)
	return r
}

// Ends checks the result's status and postern's.
func (r Result) Ends(status string, code int) Result {
	r.T.Helper()
	r.Expect(r.Status == status && r.Exit == code, "%s with %d, got %s", status, code, r.Status)
	return r
}

// Refused checks that the command never started, for an error with this code.
func (r Result) Refused(code string) Result {
	r.T.Helper()
	r.Expect(slices.ContainsFunc(r.Errors, func(p Problem) bool { return p.Code == code }), "an error %s", code)
	return r.Ends("refused", 125)
}

// Denied checks that a denial of this name or address was recorded.
func (r Result) Denied(destination, reason string) Result {
	r.T.Helper()
	found := slices.ContainsFunc(r.Network.Denied, func(d Denial) bool {
		return (d.Host == destination || d.Address == destination) && d.Reason == reason && d.Count > 0
	})
	r.Expect(found, "%s denied as %s, got %+v", destination, reason, r.Network.Denied)
	return r
}

// Decode reads a command's JSON into a T.
func Decode[T any](o Outcome) (value T) {
	o.T.Helper()
	if err := json.Unmarshal([]byte(o.Out), &value); err != nil {
		o.Expect(false, "JSON: %v", err)
		o.T.FailNow()
	}
	return value
}

// FitsSchema checks a JSON value against what `postern schema KIND` prints.
func (h *Host) FitsSchema(kind, text string) {
	h.Helper()
	resolved, err := new(Decode[jsonschema.Schema](h.Postern("schema", kind).Exits(0))).Resolve(nil)
	h.Must(err)
	var value any
	h.Must(json.Unmarshal([]byte(text), &value))
	h.Must(resolved.Validate(value))
}

// Cell returns what a table has under a heading, in the next row that starts with key.
func (o Outcome) Cell(heading, key string) string {
	column := -1
	for line := range strings.Lines(o.Out) {
		if slices.Contains(strings.Fields(line), heading) {
			column = strings.Index(line, heading)
		} else if strings.HasPrefix(line, key+" ") && column > 0 && column < len(line) && line[column-1] == ' ' {
			value, _, _ := strings.Cut(line[column:], "  ")
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func (r Result) DeniedHosts() (hosts []string) {
	for _, d := range r.Network.Denied {
		hosts = append(hosts, d.Host)
	}
	return hosts
}

func (r Result) Warns(code, text string) Result {
	r.T.Helper()
	r.Expect(slices.ContainsFunc(r.Warnings, func(p Problem) bool { return p.Code == code && strings.Contains(p.Message, text) }),
		"a warning %s with %q, got %+v", code, text, r.Warnings)
	return r
}
