package policy

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
)

const (
	defaultScratch = 1 << 30
	defaultGrace   = 2 * time.Second
)

// Source is the content of a policy file or a ceiling, in YAML or JSON.
type Source struct {
	// Name is what problems call the file.
	Name string
	Data []byte
	// Dir is the absolute path where the file's relative paths start.
	Dir string
}

// Flag is one command-line flag, by its long name without the dashes: allow,
// deny, unrestricted, learn, learn-requests, read, write, overlay, mount, hide,
// workdir, image, rootfs, with, permit, env, secret, user, timeout, grace, memory,
// cpus, pids, max-output or scratch. For unrestricted and learn, an empty Value means true.
type Flag struct{ Name, Value string }

// Input is all that a policy is made from. Every part is optional.
type Input struct {
	File *Source
	// Flags add to the file's lists and replace its single values.
	Flags []Flag
	// Entries add to the grants and the deny entries, after the flags. Each is
	// checked as by [Entry.Normalize], and its problems have paths under /entries/N.
	Entries []Entry
	// Dir is the absolute path where the flags' relative paths start.
	Dir string
	// Ceilings bound the network section, which must fit inside each.
	Ceilings []Source
	// Package is a package's manifest, whose "policy" field is the base. That
	// can only grant names, deny, and set limits. Its grants reach only public
	// addresses, and need not fit the ceilings. File can then only add grants.
	// Its field "auth" gives the hosts of the credentials that stay outside,
	// and its field "image" the root, by digest.
	Package *Source
}

// Admit checks the input and reports all its problems at once. The policy is
// nil unless the report is valid.
func Admit(in Input) (*Policy, Report) {
	report := Report{Errors: []Problem{}, Warnings: []Problem{}}
	d := newDraft(&report)
	if in.Package != nil {
		d.readPackage(*in.Package, in.File)
	} else if in.File != nil {
		d.readFile(*in.File, "version", "network", "image", "rootfs", "filesystem", "with", "permit", "env", "secrets", "user", "limits")
	}
	d.grants = slices.Grow(d.grants, len(in.Flags)+len(in.Entries))
	for _, flag := range in.Flags {
		d.readFlag(flag, in.Dir)
	}
	for i, e := range in.Entries {
		d.readTyped(e, "/entries/"+strconv.Itoa(i))
	}
	d.checkSecrets()
	d.checkRoot()
	d.checkSize()
	if d.learn == nil && len(d.learnRequests) > 0 {
		d.refuse(d.learnRequests[0].at, code.InvalidValue, "requests are learned only in a run that learns", "add --learn")
	}
	if !d.checkRuleCount() {
		return nil, report // Comparing so many rules with each other would be slow.
	}
	d.warn()

	var ceilings []*Network
	for _, source := range in.Ceilings {
		if ceiling := d.fit(source); ceiling != nil {
			ceilings = append(ceilings, ceiling)
		}
	}
	if len(report.Errors) > 0 {
		return nil, report
	}
	report.Valid = true
	p := d.policy
	p.Env, p.OptionalSecrets, p.Network = d.variables(), d.optionalSecrets(), d.network(ceilings)
	for _, source := range in.Ceilings {
		source.Data = slices.Clone(source.Data)
		p.Network.sources = append(p.Network.sources, source)
	}
	return &p, report
}

// draft is a policy while it is being read.
type draft struct {
	report *Report
	policy Policy
	// isCeiling allows a range of localhost's ports, as a ceiling opens no listener for them.
	isCeiling bool
	// onlyGrants is set while reading additions to a package.
	onlyGrants bool

	grants, deny []placed
	// secretHosts and learnRequests have only a host in each entry.
	secretHosts, learnRequests []placed
	// unrestricted and learn say where each was asked for, if it was.
	unrestricted, learn *lazyPlace
	ids                 map[string]*document.Node
	env                 []variable
	root                rootChoice
	// listed keeps repeats out of the lists of paths and secrets.
	listed map[listing]bool
}

type listing struct{ list, item string }

func newDraft(report *Report) *draft {
	return &draft{
		report: report,
		policy: Policy{Limits: Limits{Scratch: defaultScratch, Grace: defaultGrace}},
		ids:    make(map[string]*document.Node),
		listed: make(map[listing]bool),
	}
}

// firstMention reports whether item is new to the list.
func (d *draft) firstMention(list, item string) bool {
	seen := d.listed[listing{list, item}]
	d.listed[listing{list, item}] = true
	return !seen
}

// origin is a file, a flag, or the JSON Pointer of one of [Input.Entries].
type origin struct{ file, flag, pointer, dir string }

func (o origin) place(pointer string, at document.Position) Place {
	return Place{Path: o.pointer + pointer, File: o.file, Line: at.Line, Column: at.Column, Flag: o.flag}
}

// lazyPlace becomes a [Place] on demand: building a JSON Pointer for every entry would be slow.
type lazyPlace struct {
	origin
	node *document.Node
}

func (s lazyPlace) place() Place { return s.origin.place(s.node.Pointer(), s.node.Position) }

func (d *draft) refuse(at lazyPlace, code, message, hint string) {
	d.report.Errors = append(d.report.Errors, Problem{at.place(), code, message, hint})
}

// reader adds one origin to a draft. A flag's value is read as a document node,
// so that a flag and its field in a file are parsed by the same code.
type reader struct {
	document.Walker
	*draft
	origin
}

func (r *reader) lazyPlace(n *document.Node) lazyPlace { return lazyPlace{r.origin, n} }

// check records p, if there is one, and reports whether there is none.
func (r *reader) check(n *document.Node, p *Problem) bool {
	if p != nil {
		r.Fail(n, p.Code, p.Message, p.Hint)
	}
	return p == nil
}

// finish moves the problems to the report, in the order of the file.
func (r *reader) finish() {
	slices.SortStableFunc(r.Problems, func(a, b document.Problem) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
	})
	for _, p := range r.Problems {
		r.report.Errors = append(r.report.Errors, Problem{r.place(p.Pointer, p.Position), p.Code, p.Message, p.Hint})
	}
}

func (d *draft) readFile(source Source, sections ...string) {
	r := reader{draft: d, origin: origin{file: source.Name, dir: source.Dir}}
	defer r.finish()
	var root *document.Node
	root, r.Problems = document.Parse(source.Data)
	r.readSections(root, sections...)
}

func (r *reader) readSections(root *document.Node, sections ...string) {
	fields := r.Fields(root, sections...)
	if version, ok := r.Text(fields["version"]); ok && version != "1" && version != "1.0" {
		r.check(fields["version"], invalid("this postern reads version 1", "unknown version %s", document.Quote(version)))
	}
	r.readNetwork(fields["network"])
	r.readRoot("image", fields["image"])
	r.readRoot("rootfs", fields["rootfs"])
	r.readFilesystem(fields["filesystem"])
	for _, field := range [...]string{"with", "permit"} {
		for _, n := range document.Items(fields[field]) {
			r.readNames(field, n)
		}
	}
	for _, n := range document.Items(fields["env"]) {
		r.readEnv(n)
	}
	for _, n := range document.Items(fields["secrets"]) {
		r.readSecret(n)
	}
	r.readUser(fields["user"])
	for name, n := range r.Fields(fields["limits"], "timeout", "grace", "memory", "cpus", "pids", "maxOutput", "scratch") {
		r.readLimit(name, n)
	}
}

func (d *draft) readFlag(flag Flag, dir string) {
	r := reader{draft: d, origin: origin{flag: "--" + flag.Name, dir: dir}}
	defer r.finish()
	n := &document.Node{Kind: document.String, Text: flag.Value}
	switch flag.Name {
	case "allow":
		r.readItem(n, false)
	case "deny":
		r.readItem(n, true)
	case "unrestricted":
		d.unrestricted = r.readSwitch(n)
	case "learn":
		d.learn = r.readSwitch(n)
	case "learn-requests":
		r.readHosts(n, &d.learnRequests)
	case "read", "write", "overlay", "hide", "workdir":
		r.readPath(flag.Name, n)
	case "image", "rootfs":
		r.readRoot(flag.Name, n)
	case "mount":
		r.readMount(n)
	case "with", "permit":
		r.readNames(flag.Name, n)
	case "env":
		r.readEnv(n)
	case "secret":
		r.readSecret(n)
	case "user":
		r.readUser(n)
	case "timeout", "grace", "memory", "cpus", "pids", "scratch":
		r.readLimit(flag.Name, n)
	case "max-output":
		r.readLimit("maxOutput", n)
	default:
		r.Fail(n, code.UnknownField, "unknown flag "+r.flag, "")
	}
}

func (r *reader) readSwitch(n *document.Node) *lazyPlace {
	if n.Text != "" && r.Choice(n, "true", "false") != "true" {
		return nil
	}
	return new(r.lazyPlace(n))
}
