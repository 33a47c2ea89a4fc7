package suggest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/policy"
)

// MaxResultSize leaves room for the output that `run --json` captures.
const MaxResultSize = 256 << 20

// Run is the part of a result that a suggestion rests on.
type Run struct {
	Version int    `json:"version"`
	Status  string `json:"status"`
	Network *struct {
		Allowed []attempt `json:"allowed"`
		Denied  []attempt `json:"denied"`
		Omitted int       `json:"omitted"`
	} `json:"network"`
	Files struct {
		Denied  []fileDenial    `json:"denied"`
		Granted json.RawMessage `json:"granted"`
		Omitted int             `json:"omitted"`
	} `json:"files"`

	file string
	// cutLines counts the lines of a log that were skipped. Only a file's first run has it.
	cutLines int
	// granted has the paths and toolchains of a traced run.
	granted *policy.Policy
}

// fileDenial is a path that the command chose.
type fileDenial struct {
	Path   string `json:"path"`
	Access string `json:"access"`
}

// maxFileDenials is the most that a run reports.
const maxFileDenials = 1000

// attempt is an entry of either list. The command chose its text.
type attempt struct {
	Host     string          `json:"host"`
	Address  string          `json:"address"`
	Port     uint16          `json:"port"`
	Protocol policy.Protocol `json:"protocol"`
	Reason   policy.Reason   `json:"reason"` // empty if it was allowed
	Binary   string          `json:"binary"`
	Grant    string          `json:"grant"`
	Method   string          `json:"method"`
	Path     string          `json:"path"`
	Ref      string          `json:"ref"`
	Requests int             `json:"requests"`
}

// Read returns the results in a file, which may hold several in a row, as a log
// does. Its error is a [policy.Problem].
func Read(source policy.Source) ([]Run, error) {
	refuse := func(code, why string) ([]Run, error) {
		return nil, policy.Problem{
			Place: policy.Place{File: source.Name}, Code: code, Message: "not the result of a run: " + why,
			Hint: "give a file from `postern run --result FILE` or `--log FILE`, or the output of `postern run --json`",
		}
	}
	if len(source.Data) > MaxResultSize {
		return refuse(code.TooLarge, "it is larger than 256 MiB")
	}
	var runs []Run
	data, cutLines := document.UTF8(source.Data), 0
	for decoder := json.NewDecoder(bytes.NewReader(data)); ; {
		run, offset := Run{file: source.Name}, decoder.InputOffset()
		err := decoder.Decode(&run)
		if rest, cut := skipCutLine(data[offset:], err); cut {
			data, decoder = rest, json.NewDecoder(bytes.NewReader(rest))
			cutLines++
			continue
		}
		mistyped, isMistyped := errors.AsType[*json.UnmarshalTypeError](err)
		switch {
		case errors.Is(err, io.EOF) && len(runs) > 0:
			runs[0].cutLines = cutLines
			return runs, nil
		case errors.Is(err, io.EOF) && cutLines > 0:
			return refuse(code.Syntax, "it is not JSON: it was cut short")
		case errors.Is(err, io.EOF):
			return refuse(code.Syntax, "it is empty, as it is until the run ends")
		case isMistyped && mistyped.Field != "":
			return refuse(code.InvalidValue, fmt.Sprintf("%s cannot be a JSON %s", mistyped.Field, mistyped.Value))
		case err != nil && !isMistyped:
			return refuse(code.Syntax, "it is not JSON: "+err.Error())
		case run.Status == "" || run.Network == nil:
			return refuse(code.Required, `it lacks "status" or "network"`)
		case run.Version != 1:
			return refuse(code.InvalidValue, fmt.Sprintf("its version is %d, and this postern reads 1", run.Version))
		case len(run.Files.Denied) > maxFileDenials:
			return refuse(code.TooLarge, "it has more than 1,000 denied files")
		}
		if run.Files.Granted != nil {
			var report policy.Report
			run.granted, report = policy.Admit(policy.Input{File: &policy.Source{Dir: "/", Data: run.Files.Granted}})
			if !report.Valid {
				return refuse(code.InvalidValue, "files.granted: "+report.Errors[0].Message)
			}
		}
		runs = append(runs, run)
	}
}

// skipCutLine returns what follows the first line of data, if err is because that is the
// beginning of a result, as a crash leaves it in a log.
func skipCutLine(data []byte, err error) (rest []byte, cut bool) {
	if _, isSyntax := errors.AsType[*json.SyntaxError](err); !isSyntax && !errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, false
	}
	const opening = `{"version":1,"id":"`
	line, rest, _ := bytes.Cut(bytes.TrimSpace(data), []byte("\n"))
	line, rest = bytes.TrimSpace(line), bytes.TrimSpace(rest)
	return rest, strings.HasPrefix(opening, string(line[:min(len(line), len(opening))])) && (len(rest) == 0 || rest[0] == '{')
}

// gaps says why the run may not show all that its job needs.
func (r Run) gaps() (warnings []string) {
	if r.cutLines > 0 {
		warnings = append(warnings, fmt.Sprintf("%s: %d of its lines were cut short, so those runs are left out", r.file, r.cutLines))
	}
	if r.Status != "exited" {
		warnings = append(warnings,
			fmt.Sprintf("%s: the run's status is %s, so the job may need more", r.file, document.Quote(r.Status)))
	}
	if n := r.Network.Omitted; n > 0 {
		warnings = append(warnings,
			fmt.Sprintf("%s: %d entries were omitted from the result; learn again under this policy to see them", r.file, n))
	}
	if n := r.Files.Omitted; n > 0 && r.Files.Denied != nil {
		warnings = append(warnings,
			fmt.Sprintf("%s: %d files were omitted from the result; trace again under this policy to see them", r.file, n))
	}
	return warnings
}
