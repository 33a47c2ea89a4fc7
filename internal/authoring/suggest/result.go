package suggest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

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

// Read returns the results in a file, which may hold several in a row. Its
// error is a [policy.Problem].
func Read(source policy.Source) ([]Run, error) {
	refuse := func(code, why string) ([]Run, error) {
		return nil, policy.Problem{
			Place: policy.Place{File: source.Name}, Code: code, Message: "not the result of a run: " + why,
			Hint: "give a file from `postern run --result FILE`, or the output of `postern run --json`",
		}
	}
	if len(source.Data) > MaxResultSize {
		return refuse(code.TooLarge, "it is larger than 256 MiB")
	}
	var runs []Run
	for decoder := json.NewDecoder(bytes.NewReader(document.UTF8(source.Data))); ; {
		run := Run{file: source.Name}
		err := decoder.Decode(&run)
		mistyped, isMistyped := errors.AsType[*json.UnmarshalTypeError](err)
		switch {
		case errors.Is(err, io.EOF) && len(runs) > 0:
			return runs, nil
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

// gaps says why the run may not show all that its job needs.
func (r Run) gaps() (warnings []string) {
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
