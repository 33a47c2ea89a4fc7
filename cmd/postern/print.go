package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/printable"
	"github.com/postern/postern/policy"
)

// say writes a message to stderr in one piece: a line, then any more under it.
func say(lines ...string) {
	end := "\n"
	// While a command has the terminal, it is raw and adds no carriage return.
	if modes, err := unix.IoctlGetTermios(unix.Stderr, unix.TCGETS); err == nil && modes.Oflag&unix.OPOST == 0 {
		end = "\r\n"
	}
	var message strings.Builder
	for n, line := range lines {
		if n == 0 {
			message.WriteString("postern: " + printable.Line(line) + end)
		} else if line != "" {
			message.WriteString("         " + printable.Line(line) + end)
		}
	}
	os.Stderr.WriteString(message.String())
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

func printJSON(value any) error { return writeJSON(os.Stdout, value) }

// writeJSON writes one line, in one piece.
func writeJSON(w io.Writer, value any) error {
	var encoded, line bytes.Buffer
	if err := jsonEncoder(&encoded).Encode(value); err != nil {
		return err
	}
	escapeControls(&line, encoded.Bytes())
	_, err := line.WriteTo(w)
	return err
}

func jsonEncoder(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder
}

// escapeControls copies JSON, and escapes the control characters that
// encoding/json leaves alone, so that it is safe in a log. It ignores w's errors.
func escapeControls(w io.Writer, encoded []byte) {
	control := func(r rune) bool { return r >= 0x7f && r <= 0x9f || r > 0xff && unicode.Is(unicode.Bidi_Control, r) }
	for at := bytes.IndexFunc(encoded, control); at >= 0; at = bytes.IndexFunc(encoded, control) {
		r, size := utf8.DecodeRune(encoded[at:])
		_, _ = w.Write(encoded[:at])
		fmt.Fprintf(w, `\u%04x`, r)
		encoded = encoded[at+size:]
	}
	_, _ = w.Write(encoded)
}

// printTable aligns rows under a header whose columns are separated by spaces.
func printTable(header string, rows [][]any) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, strings.ReplaceAll(header, " ", "\t"))
	for _, row := range rows {
		var cells []string
		for _, cell := range row {
			cells = append(cells, cmp.Or(printable.Line(fmt.Sprint(cell)), "-"))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

func problemOf(err error) policy.Problem {
	if problem, ok := errors.AsType[policy.Problem](err); ok {
		return problem
	}
	return policy.Problem{Code: code.HostUnsupported, Message: err.Error()}
}

func refusal(problems ...policy.Problem) policy.Report {
	return policy.Report{Errors: problems, Warnings: []policy.Problem{}}
}

// printReport prints report, and answers no if it is not valid.
func printReport(report policy.Report, sources []policy.Source, asJSON bool) error {
	if asJSON {
		if err := printJSON(report); err != nil {
			return err
		}
	} else {
		printProblems("warning: ", sources, report.Warnings...)
		printProblems("", sources, report.Errors...)
	}
	if !report.Valid {
		return exitNo
	}
	return nil
}

// mostProblems is how many a person is shown. JSON has them all.
const mostProblems = 50

func printProblems(label string, sources []policy.Source, problems ...policy.Problem) {
	for n, problem := range problems {
		if n == mostProblems {
			say(fmt.Sprintf("%sand %d more, which --json lists", label, len(problems)-n))
			return
		}
		lines := append([]string{label + where(problem.Place) + problem.Message}, excerpt(sources, problem.Place)...)
		say(append(lines, problem.Hint)...)
	}
}

func where(at policy.Place) string {
	switch {
	case at.File != "" && at.Line > 0:
		return fmt.Sprintf("%s:%d:%d: ", at.File, at.Line, at.Column)
	case at.File != "" || at.Flag != "":
		return cmp.Or(at.File, at.Flag) + ": "
	}
	return ""
}

// excerpt returns the offending line, or a window on a long one, and a caret under it.
func excerpt(sources []policy.Source, at policy.Place) []string {
	const before, width = 60, 100
	for _, source := range sources {
		if source.Name != at.File || at.Line == 0 {
			continue
		}
		line := []rune(strings.ReplaceAll(sourceLine(source.Data, at.Line), "\t", " "))
		column := min(max(at.Column-1, 0), len(line))
		from := max(0, column-before)
		indent := utf8.RuneCountInString(printable.Line(string(line[from:column])))
		if len(line) > 0 {
			return []string{"| " + string(line[from:min(len(line), from+width)]), "| " + strings.Repeat(" ", indent) + "^"}
		}
	}
	return nil
}

func sourceLine(data []byte, number int) string {
	for line := range bytes.Lines(bytes.TrimPrefix(data, []byte("\uFEFF"))) {
		if number--; number == 0 && bytes.IndexByte(line, 0) < 0 {
			return strings.TrimRight(string(line), "\r\n")
		}
	}
	return ""
}
