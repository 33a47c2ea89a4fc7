package main

import (
	"fmt"
	"slices"
	"strings"
)

// page is one command's help, parsed.
type page struct {
	path     []string
	summary  string
	sections []section
}

type section struct {
	title string
	lines []string // of prose, usage or examples
	items []item   // flags or commands
}

type item struct{ term, text string }

// parse reads cobra's layout: prose, then "Usage:" and other titles, each above
// indented lines.
func parse(path []string, summary, help string) page {
	prose, rest, _ := strings.Cut("\n"+help, "\nUsage:\n")
	sections := []section{{title: "Synopsis"}}
	for line := range strings.SplitSeq(rest, "\n") {
		last := &sections[len(sections)-1]
		text, indented := strings.CutPrefix(line, "  ")
		switch {
		case !indented && strings.HasSuffix(line, ":"):
			sections = append(sections, section{title: strings.TrimSuffix(line, ":")})
		case !indented: // a gap, or the advice to use --help
		case slices.Contains([]string{"Synopsis", "Examples", "Aliases"}, last.title):
			last.lines = append(last.lines, text)
		default:
			term, text, _ := strings.Cut(strings.TrimSpace(text), " ")
			if strings.HasPrefix(term, "-") { // a flag's term has single spaces in it
				term, text, _ = strings.Cut(term+" "+text, "  ")
			}
			last.items = append(last.items, item{term, strings.TrimSpace(text)})
		}
	}
	description := section{title: "Description", lines: strings.Split(strings.TrimSpace(prose), "\n")}
	return page{path, summary, slices.Insert(sections, 1, description)}
}

func (p page) commands() (commands []item) {
	for _, s := range p.sections {
		for _, i := range s.items {
			if !strings.HasPrefix(i.term, "-") && i.term != "help" {
				commands = append(commands, i)
			}
		}
	}
	return commands
}

func (p page) roff() string {
	var out strings.Builder
	name := escape(pageName(p.path))
	fmt.Fprintf(&out, ".TH %s 1 \"\" postern\n.nh\n.ad l\n.SH NAME\n%s \\- %s\n", strings.ToUpper(name), name, escape(p.summary))
	for _, s := range p.sections {
		fmt.Fprintf(&out, ".SH %s\n", strings.ToUpper(s.title))
		text := escape(strings.Join(s.lines, "\n"))
		if s.title == "Description" {
			fmt.Fprintln(&out, strings.ReplaceAll(text, "\n\n", "\n.PP\n"))
		} else if text != "" {
			fmt.Fprintf(&out, ".nf\n%s\n.fi\n", text)
		}
		for _, i := range s.items {
			fmt.Fprintf(&out, ".TP\n\\fB%s\\fR\n%s\n", escape(i.term), escape(i.text))
		}
	}
	var related []string
	if len(p.path) > 0 {
		related = append(related, pageName(p.path[:len(p.path)-1]))
	}
	for _, command := range p.commands() {
		related = append(related, pageName(p.path)+"-"+command.term)
	}
	fmt.Fprintf(&out, ".SH SEE ALSO\n%s(1)\n", escape(strings.Join(related, "(1), ")))
	return out.String()
}

// escape keeps roff from reading text as a request, and from turning hyphens and
// quotes into typographic ones, which a shell would not accept.
func escape(text string) string {
	if strings.HasPrefix(text, ".") {
		return `\&.` + escape(text[1:])
	}
	return strings.NewReplacer(
		`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, "…", "...", "\n.", "\n\\&.",
	).Replace(text)
}
