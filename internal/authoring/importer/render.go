package importer

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/text/printable"
)

func (c *converter) render(format string) string {
	var out strings.Builder
	fmt.Fprintf(&out, "# Imported from %s settings.\n", format)
	if warnings := locate("", c.warnings.Problems); len(warnings) > 0 {
		out.WriteString("# It differs from its source:\n")
		for _, w := range warnings {
			fmt.Fprintf(&out, "#   line %d: %s\n", w.Line, printable.Line(w.Message))
		}
	}
	out.WriteString("version: 1\nnetwork:\n")
	if c.unrestricted {
		out.WriteString("  access: unrestricted  # any public destination that is not denied\n")
	} else {
		out.WriteString("  access: restricted\n")
	}
	list := func(heading string, items []string) {
		if len(items) > 0 {
			out.WriteString(heading + ":\n")
		}
		indent := strings.Repeat(" ", strings.Count(heading, " ")+2)
		for _, item := range items {
			out.WriteString(indent + "- " + item + "\n")
		}
	}
	list("  grants", c.grants)
	list("  deny", c.deny)
	if len(c.read)+len(c.write)+len(c.hide)+len(c.workdir) > 0 {
		out.WriteString("filesystem:\n")
	}
	list("  read", names(c.read))
	list("  write", names(c.write))
	list("  hide", names(c.hide))
	if c.workdir != "" {
		out.WriteString("  workdir: " + scalar(c.workdir) + "\n")
	}
	list("env", c.env)
	if c.timeout != "" {
		out.WriteString("limits:\n  timeout: " + c.timeout + "\n")
	}
	return out.String()
}

func names(locations []location) []string {
	var texts []string
	seen := map[string]bool{}
	for _, l := range locations {
		if !seen[l.name] {
			texts, seen[l.name] = append(texts, scalar(l.name)), true
		}
	}
	return texts
}

// scalar quotes whatever YAML could read as anything but this text.
func scalar(text string) string {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ/_"
	switch strings.ToLower(text) {
	case "", "null", "true", "false":
	default:
		if strings.Contains(letters, text[:1]) && strings.Trim(text, letters+"0123456789.-") == "" {
			return text
		}
	}
	return strconv.Quote(text)
}
