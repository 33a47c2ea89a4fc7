package main

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/internal/service/jsonline"
	"github.com/postern/postern/internal/text/printable"
	"github.com/postern/postern/policy"
)

// say writes a message to stderr with a single write. Lines after the first are indented.
func say(lines ...string) {
	end := "\n"
	// While a command runs, the terminal is in raw mode and adds no carriage return.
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

func printText(text string) error {
	_, err := os.Stdout.WriteString(text)
	return err
}

func printJSON(value any) error { return jsonline.Write(os.Stdout, value) }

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
		number--
		if number == 0 && bytes.IndexByte(line, 0) < 0 {
			return strings.TrimRight(string(line), "\r\n")
		}
	}
	return ""
}

// printReport prints report, and returns exitNo if it is not valid.
func printReport(report service.Report, asJSON bool) error {
	if asJSON {
		if err := printJSON(report); err != nil {
			return err
		}
	} else {
		printProblems("warning: ", report.Sources, report.Warnings...)
		printProblems("", report.Sources, report.Errors...)
	}
	if !report.Valid {
		return exitNo
	}
	return nil
}

// tableOf returns a function that prints a table, with a row for each item.
func tableOf[T any](header string, row func(T) []any) func([]T) error {
	return func(all []T) error {
		var rows [][]any
		for _, one := range all {
			rows = append(rows, row(one))
		}
		return printTable(header, rows)
	}
}

// printFields prints pairs of a name and a value, leaving out the empty ones.
func printFields(pairs ...string) error {
	var text strings.Builder
	for n := 0; n < len(pairs); n += 2 {
		if pairs[n+1] != "" {
			fmt.Fprintf(&text, "%-13s %s\n", pairs[n]+":", printable.Line(pairs[n+1]))
		}
	}
	return printText(text.String())
}

// compact is value as JSON on one line, or empty if there is nothing in it.
func compact(value any) string {
	var line strings.Builder
	_ = jsonline.Write(&line, value) // it is plain data
	if text := strings.TrimSpace(line.String()); text != "null" && text != "[]" && text != "{}" {
		return text
	}
	return ""
}

// printAnswer prints a request's answer as JSON or with show, unless the request failed.
func printAnswer[T any](answer T, err error, asJSON bool, show func(T) error) error {
	switch {
	case err != nil:
		return err
	case asJSON:
		return printJSON(answer)
	}
	return show(answer)
}
