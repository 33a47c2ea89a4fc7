package policy

import (
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/postern/postern/internal/text/document"
)

// readNames adds those of the choices that n names, in a list or with commas.
func (r *reader) readNames(field string, n *document.Node) {
	list, choices := &r.policy.With, []string{"git", "go", "node", "python", "rust", "java"}
	if field == "permit" {
		list, choices = &r.policy.Permit, []string{"user-namespaces", "perf"}
	}
	text, ok := r.Text(n)
	if !ok {
		return
	}
	for part := range strings.SplitSeq(text, ",") {
		if name := r.Choice(withText(n, part), choices...); name != "" && !slices.Contains(*list, name) {
			*list = append(*list, name)
		}
	}
	slices.Sort(*list)
}

// variable is one item of env. Its text is NAME, PREFIX* or NAME=VALUE.
type variable struct {
	name, text string
	at         lazyPlace
}

func (r *reader) readEnv(n *document.Node) {
	if n.Kind == document.Map {
		r.check(n, invalid(`write a list like [CI, LANG=C.UTF-8], and quote a value that contains ": "`,
			"expected NAME or NAME=VALUE, found fields"))
		return
	}
	if _, ok := r.Text(n); !ok {
		return
	}
	name, value, sets := strings.Cut(n.Text, "=")
	name = strings.TrimSpace(name)
	if prefix, isPrefix := strings.CutSuffix(name, "*"); isPrefix && prefix != "" && !sets {
		if !r.Variable(n, prefix) {
			return
		}
	} else if !r.Variable(n, name) {
		return
	}
	v := variable{name, name, r.lazyPlace(n)}
	if sets {
		v.text += "=" + value
	}
	r.env = append(r.env, v)
}

// variables returns env with only the last mention of each name.
func (d *draft) variables() []string {
	var env []string
	for _, v := range slices.Backward(d.env) {
		if d.firstMention("env", v.name) {
			env = append(env, v.text)
		}
	}
	slices.Reverse(env)
	return env
}

func (r *reader) readUser(n *document.Node) {
	text, ok := r.Text(n)
	if !ok {
		return
	}
	parts := strings.Split(text, ":")
	if len(parts) > 2 || slices.Contains(parts, "") || strings.ContainsFunc(text, unicode.IsSpace) {
		r.check(n, invalid("write USER or USER:GROUP, by name or number", "%s is not a user", document.Quote(text)))
	}
	r.policy.User = text
}

func (r *reader) readLimit(name string, n *document.Node) {
	limits := &r.policy.Limits
	switch name {
	case "timeout":
		timeout, ok := r.Duration(n)
		limits.Timeout = timeout
		if ok && timeout == 0 {
			r.check(n, invalid("leave it out for no timeout", "the timeout must be above zero"))
		}
	case "grace":
		limits.Grace, _ = r.Duration(n)
	case "memory":
		limits.Memory, _ = r.Size(n)
	case "maxOutput":
		limits.MaxOutput, _ = r.Size(n)
	case "scratch":
		limits.Scratch, _ = r.Size(n)
	case "cpus":
		limits.CPUs = r.readCPUs(n)
	case "pids":
		limits.Pids = r.readPids(n)
	}
}

func (r *reader) readCPUs(n *document.Node) float64 {
	// The kernel's smallest quota is 1 ms in every 100.
	const least, most = 0.01, 1 << 16
	text, ok := r.Text(n)
	cpus, err := strconv.ParseFloat(text, 64)
	if inRange := least <= cpus && cpus <= most; ok && (err != nil || !inRange) {
		r.check(n, invalid("write it like 0.5 or 2",
			"%s is not a number of CPUs from 0.01 to %d", document.Quote(text), most))
	}
	return cpus
}

func (r *reader) readPids(n *document.Node) int64 {
	const most = 1 << 22 // the kernel's PID_MAX_LIMIT
	text, ok := r.Text(n)
	pids, err := strconv.ParseInt(text, 10, 64)
	if ok && (err != nil || pids < 1 || pids > most) {
		r.check(n, invalid("write it like 512", "%s is not a number of processes from 1 to %d", document.Quote(text), most))
	}
	return pids
}
