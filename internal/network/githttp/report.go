package githttp

import (
	"fmt"
	"slices"
	"strings"
)

// ReportType is the Content-Type of a report.
const ReportType = "application/x-git-receive-pack-result"

// The channels of the side-band.
const (
	dataBand    = "\x01"
	messageBand = "\x02"
)

// WantsReport reports whether the client asked for the outcome of each ref.
func (p *Push) WantsReport() bool { return p.reportStatus }

// Report returns a report-status that rejects every ref of the push. reason is a few words on the ref
// that was refused, or on the whole push if that is empty. git prints advice too, if it asked for a side-band.
func (p *Push) Report(refused, reason, advice string) []byte {
	unpack := "ok"
	if refused == "" {
		unpack = reason
	}
	report := appendLine(nil, "unpack "+unpack+"\n")
	for _, ref := range p.Refs {
		why := reason
		if refused != "" && ref.Name != refused {
			why = "postern: another ref of this push was refused"
		}
		report = appendLine(report, "ng "+ref.Name+" "+why+"\n")
	}
	report = append(report, flush...)
	if !p.sideBand {
		return report
	}
	out := appendBand(nil, messageBand, []byte(strings.TrimSuffix(advice, "\n")+"\n"))
	return append(appendBand(out, dataBand, report), flush...)
}

func appendLine(out []byte, text string) []byte {
	return fmt.Appendf(out, "%04x%s", lengthDigits+len(text), text)
}

func appendBand(out []byte, band string, data []byte) []byte {
	for part := range slices.Chunk(data, maxLine-lengthDigits-len(band)) {
		out = appendLine(out, band+string(part))
	}
	return out
}
