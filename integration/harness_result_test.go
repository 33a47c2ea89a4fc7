//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
)

// outcome is how a program ended. Its checks chain, and a failed one shows all of it.
type outcome struct {
	t              *testing.T
	argv           []string
	status         int
	stdout, stderr string
}

func (o outcome) expect(ok bool, format string, args ...any) outcome {
	o.t.Helper()
	if !ok {
		o.t.Errorf("want %s\ncommand: %q\nstatus:  %d\nstdout:  %.2000s\nstderr:  %.2000s",
			fmt.Sprintf(format, args...), o.argv, o.status, o.stdout, o.stderr)
	}
	return o
}

func (o outcome) exits(status int) outcome {
	o.t.Helper()
	return o.expect(o.status == status, "status %d", status)
}

// prints checks for success and for this stdout, apart from surrounding space.
func (o outcome) prints(text string) outcome {
	o.t.Helper()
	return o.expect(o.status == 0 && strings.TrimSpace(o.stdout) == strings.TrimSpace(text), "status 0 and stdout %q", text)
}

// fails checks that the command itself ran and failed, as opposed to postern.
func (o outcome) fails() outcome {
	o.t.Helper()
	return o.expect(o.status != 0 && (o.status < 123 || o.status > 127), "the command to run and fail")
}

// says checks that each text is somewhere in the two streams.
func (o outcome) says(texts ...string) outcome {
	o.t.Helper()
	for _, text := range texts {
		o.expect(strings.Contains(o.stdout+o.stderr, text), "%q in the output", text)
	}
	return o
}

// result is a run's JSON result with its outcome. It is declared here, not
// imported, so that a renamed field fails the tests.
type result struct {
	outcome `json:"-"`

	Version, ExitCode        int
	ID, Status, PolicyDigest string
	Signal                   any
	DurationMs               *int
	Stdout, Stderr           stream
	Network                  struct {
		Allowed []flow
		Denied  []denial
		Omitted int
	}
	SecretsSeen      []string
	Usage            struct{ CPUMs, PeakMemoryBytes int64 }
	Errors, Warnings []problem
}

type stream struct {
	Text, Base64 string
	Bytes        int
	Truncated    bool
}

type flow struct {
	Host, Address, Protocol, Grant, Binary      string
	Port, Connections, BytesSent, BytesReceived int
}

type denial struct {
	Host, Address, Protocol, Reason, Binary string
	Port, Count                             int
}

type problem struct {
	Path, Code, Message, Hint string
	Line, Column              int
}

func parseResult(o outcome, text string) result {
	o.t.Helper()
	r := result{outcome: o}
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		o.expect(false, "a JSON result: %v", err)
		o.t.FailNow()
	}
	o.expect(r.ExitCode == o.status, "exitCode %d to be postern's status", r.ExitCode)
	return r
}

// ends checks the result's status and postern's.
func (r result) ends(status string, code int) result {
	r.t.Helper()
	r.expect(r.Status == status && r.status == code, "%s with %d, got %s", status, code, r.Status)
	return r
}

// refused checks that the command never started, for an error with this code.
func (r result) refused(code string) result {
	r.t.Helper()
	r.expect(slices.ContainsFunc(r.Errors, func(p problem) bool { return p.Code == code }), "an error %s", code)
	return r.ends("refused", 125)
}

// denied checks that a denial of this name or address was recorded.
func (r result) denied(destination, reason string) result {
	r.t.Helper()
	found := slices.ContainsFunc(r.Network.Denied, func(d denial) bool {
		return (d.Host == destination || d.Address == destination) && d.Reason == reason && d.Count > 0
	})
	r.expect(found, "%s denied as %s, got %+v", destination, reason, r.Network.Denied)
	return r
}

// decode reads a command's JSON into a T.
func decode[T any](o outcome) (value T) {
	o.t.Helper()
	if err := json.Unmarshal([]byte(o.stdout), &value); err != nil {
		o.expect(false, "JSON: %v", err)
		o.t.FailNow()
	}
	return value
}

// fitsSchema checks a JSON value against what `postern schema KIND` prints.
func (h *host) fitsSchema(kind, text string) {
	h.Helper()
	resolved, err := new(decode[jsonschema.Schema](h.postern("schema", kind).exits(0))).Resolve(nil)
	h.must(err)
	var value any
	h.must(json.Unmarshal([]byte(text), &value))
	h.must(resolved.Validate(value))
}

// cell returns what a table has under a heading, in the next row that starts with key.
func (o outcome) cell(heading, key string) string {
	column := -1
	for line := range strings.Lines(o.stdout) {
		if slices.Contains(strings.Fields(line), heading) {
			column = strings.Index(line, heading)
		} else if strings.HasPrefix(line, key+" ") && column > 0 && column < len(line) && line[column-1] == ' ' {
			value, _, _ := strings.Cut(line[column:], "  ")
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func (r result) deniedHosts() (hosts []string) {
	for _, d := range r.Network.Denied {
		hosts = append(hosts, d.Host)
	}
	return hosts
}

func (r result) warns(code, text string) result {
	r.t.Helper()
	r.expect(slices.ContainsFunc(r.Warnings, func(p problem) bool { return p.Code == code && strings.Contains(p.Message, text) }),
		"a warning %s with %q, got %+v", code, text, r.Warnings)
	return r
}
