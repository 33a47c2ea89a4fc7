package runner

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/internal/runs/registry"
	"github.com/postern/postern/policy"
)

// Status is how a run ended.
type Status string

// The statuses.
const (
	Exited   Status = "exited"   // the command ended by itself
	Signaled Status = "signaled" // a signal killed it
	Timeout  Status = "timeout"
	Stopped  Status = "stopped" // by `postern stop`, or by cancelling the context
	OOM      Status = "oom"     // it went past its memory limit
	Refused  Status = "refused" // it never started: see Errors
	Failed   Status = "failed"  // postern failed after starting it: see Errors
)

// The exit statuses that are postern's own.
const (
	exitDenied        = 123
	exitTimeout       = 124
	exitFailure       = 125
	exitNotExecutable = 126
	exitNotFound      = 127
	exitSignal        = 128
)

// Result is what happened in one run. Its JSON is what `postern run --json`
// prints, and its lists are never nil.
type Result struct {
	// DefaultCommand is the image's command, if the call had none. Secrets in it are not masked.
	DefaultCommand []string `json:"-"`

	Version int    `json:"version"`
	ID      string `json:"id"`
	Status  Status `json:"status"`
	// Signal, such as "SIGKILL", is set if a signal ended the command.
	Signal string `json:"signal,omitempty"`
	// ExitCode is the status that postern exits with.
	ExitCode     int    `json:"exitCode"`
	DurationMs   int64  `json:"durationMs"`
	PolicyDigest string `json:"policyDigest,omitempty"`
	// Started is when the call began, in UTC, as in "2026-01-02T15:04:05.000Z".
	Started string `json:"started,omitempty"`
	// User is the name of the command's user. For a run that was refused early, it is the caller's.
	User   string            `json:"user,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	// Image is the root's image as NAME@DIGEST, once that is known.
	Image string `json:"image,omitempty"`
	// These four are for a call of an installation.
	Installation string `json:"installation,omitempty"`
	Ref          string `json:"ref,omitempty"`
	Actor        string `json:"actor,omitempty"`
	AgentRun     string `json:"agentRun,omitempty"`

	Stdout  Stream  `json:"stdout"`
	Stderr  Stream  `json:"stderr"`
	Network Network `json:"network"`
	// Files is nil unless the run had an overlay or traced its files.
	Files       *Files           `json:"files,omitempty"`
	SecretsSeen []string         `json:"secretsSeen"`
	Usage       Usage            `json:"usage"`
	Errors      []policy.Problem `json:"errors"`
	Warnings    []policy.Problem `json:"warnings"`
}

// Stream is one of the command's output streams.
type Stream struct {
	// Text is the output, if the call captured it.
	Text string `json:"text"`
	// Base64 has the exact bytes of captured output that is not UTF-8.
	Base64 []byte `json:"base64,omitempty"`
	// Bytes counts all that the command wrote.
	Bytes     int64 `json:"bytes"`
	Truncated bool  `json:"truncated"`

	withoutText bool
}

// MarshalJSON leaves "text" out after [Result.WithoutOutput].
func (s Stream) MarshalJSON() ([]byte, error) {
	if s.withoutText {
		return json.Marshal(map[string]any{"bytes": s.Bytes, "truncated": s.Truncated})
	}
	type plain Stream
	return json.Marshal(plain(s))
}

// Network is what the command reached, and what it was denied.
type Network struct {
	Allowed []Flow   `json:"allowed"`
	Denied  []Denial `json:"denied"`
	// Omitted counts what did not fit: each list holds 1,000 entries.
	Omitted int `json:"omitted"`
}

// Flow sums up the connections to one destination.
type Flow struct {
	Host          string `json:"host,omitempty"`
	Address       string `json:"address,omitempty"`
	Port          int    `json:"port,omitempty"`
	Protocol      string `json:"protocol"`
	Grant         string `json:"grant,omitempty"`
	Binary        string `json:"binary,omitempty"`
	Connections   int    `json:"connections"`
	BytesSent     int64  `json:"bytesSent"`
	BytesReceived int64  `json:"bytesReceived"`
	// Requests counts those that were sent on, if the connections were decrypted.
	Requests int `json:"requests,omitempty"`
}

// Denial sums up the attempts on one destination that were denied for one reason.
type Denial struct {
	Host     string `json:"host,omitempty"`
	Address  string `json:"address,omitempty"`
	Port     int    `json:"port,omitempty"`
	Protocol string `json:"protocol"`
	Reason   string `json:"reason"`
	Binary   string `json:"binary,omitempty"`
	Count    int    `json:"count"`
	// Method and Path are set for a request, and Ref for a git push. Path has no query.
	Method string `json:"method,omitempty"`
	Path   string `json:"path,omitempty"`
	Ref    string `json:"ref,omitempty"`
}

// Files is what the command changed in its overlays, and what was withheld from it.
type Files struct {
	// Denied is nil unless the call has TraceFiles, and Changed unless its policy has an overlay.
	Denied  []FileDenial `json:"denied,omitzero"`
	Changed []FileChange `json:"changed,omitzero"`
	// Granted has the fields "filesystem" and "with" of the run's policy, under TraceFiles.
	Granted json.RawMessage `json:"granted,omitempty"`
	// Omitted counts what did not fit: each list holds 1,000 entries.
	Omitted int `json:"omitted"`
}

// maxFiles bounds each list in [Files].
const maxFiles = 1000

// FileDenial sums up the attempts to "read" or to "write" one of the host's paths.
type FileDenial struct {
	Path   string `json:"path"`
	Access string `json:"access"`
	Count  int    `json:"count"`
}

// FileChange is a path on the host that was "added", "modified" or "deleted" in an overlay.
type FileChange struct {
	Path   string `json:"path"`
	Change string `json:"change"`
}

// Usage is what the command and all its processes used.
type Usage struct {
	CPUMs int64 `json:"cpuMs"`
	// PeakMemoryBytes is that of all processes under a memory limit, and
	// otherwise that of the largest.
	PeakMemoryBytes int64 `json:"peakMemoryBytes"`
}

// WithoutOutput returns r with the output's sizes but not its text.
func (r Result) WithoutOutput() Result {
	for _, s := range []*Stream{&r.Stdout, &r.Stderr} {
		s.Text, s.Base64, s.withoutText = "", nil, true
	}
	return r
}

// Refusal returns the result of a call that got no further than admission, so
// that its caller can report it like any other. The name may be empty.
func Refusal(name string, errors ...policy.Problem) Result {
	result := newResult(name)
	result.Errors = append(result.Errors, errors...)
	return result
}

func newResult(name string) Result {
	return Result{
		Version: 1, ID: cmp.Or(name, registry.NewID()), Status: Refused, ExitCode: exitFailure,
		Started:     time.Now().UTC().Format(startedLayout),
		Network:     Network{Allowed: []Flow{}, Denied: []Denial{}},
		SecretsSeen: []string{}, Errors: []policy.Problem{}, Warnings: []policy.Problem{},
	}
}

func (r *run) completeResult(result *Result) {
	if r.digest != nil {
		result.PolicyDigest = r.digest()
	}
	result.Network = r.networkReport()
	result.Stdout, result.Stderr = r.sinks[1].summary(), r.sinks[2].summary()
	result.Errors, result.Warnings = r.maskProblems(result.Errors), r.maskProblems(result.Warnings)
	result.SecretsSeen = r.secrets.Seen()
	if r.FailOnDenial && result.ExitCode == 0 && r.ledger.Denials() > 0 {
		result.ExitCode = exitDenied
	}
	result.DurationMs = time.Since(r.began).Milliseconds()
}

func (r *run) networkReport() Network {
	report := Network{Allowed: []Flow{}, Denied: []Denial{}}
	allowed, denied, omitted := r.ledger.Report()
	for _, flow := range allowed {
		report.Allowed = append(report.Allowed, r.allowed(flow))
	}
	for _, denial := range denied {
		report.Denied = append(report.Denied, r.denied(denial))
	}
	report.Omitted = omitted
	return report
}

// allowed and denied mask secrets in host names and paths, which the command chose.
func (r *run) allowed(flow ledger.Flow) Flow {
	flow.Host, flow.Binary = r.secrets.Text(flow.Host), r.secrets.Text(flow.Binary)
	if r.Installation != "" {
		flow.Grant = ""
	}
	return Flow(flow)
}

func (r *run) denied(denial ledger.Denial) Denial {
	denial.Host, denial.Binary = r.secrets.Text(denial.Host), r.secrets.Text(denial.Binary)
	denial.Method, denial.Path, denial.Ref = r.secrets.Text(denial.Method), r.secrets.Text(denial.Path), r.secrets.Text(denial.Ref)
	if r.Installation != "" && denial.Protocol == string(policy.DNS) {
		denial.Address = "" // The command was not told it, and it would reveal the admin's grants.
	}
	return Denial(denial)
}

func (r *run) maskProblems(problems []policy.Problem) []policy.Problem {
	masked := make([]policy.Problem, len(problems))
	for n, problem := range problems {
		// That warning has no value in it, and a mask in its known text would give the secret away.
		if problem.Code != code.ShortSecret {
			problem.Message, problem.Hint = r.secrets.Text(problem.Message), r.secrets.Text(problem.Hint)
		}
		masked[n] = problem
	}
	return masked
}
