package main

import (
	"errors"
	"os"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/postern/postern/policy"
)

// policyFlags collects the flags that make a policy. It only passes their text
// on, so that flags and files go through the one admission.
type policyFlags struct {
	file     string
	ceilings []string
	flags    []policy.Flag
}

// passed is a flag whose values go to admission.
type passed struct {
	name, kind string
	to         *policyFlags
}

func (p passed) String() string { return "" }
func (p passed) Type() string   { return p.kind }

func (p passed) Set(value string) error {
	if p.kind == "bool" {
		if on, err := strconv.ParseBool(value); err != nil || !on {
			return errors.New("it takes no value")
		}
	}
	p.to.flags = append(p.to.flags, policy.Flag{Name: p.name, Value: value})
	return nil
}

// once is a flag that may not be repeated, as all but one would do nothing.
type once struct {
	value *string
	kind  string
}

func (o once) String() string { return *o.value }
func (o once) Type() string   { return o.kind }

func (o once) Set(value string) error {
	switch {
	case *o.value != "":
		return errors.New("it can be given only once")
	case value == "":
		return errors.New("it cannot be empty")
	}
	*o.value = value
	return nil
}

func (p *policyFlags) add(set *pflag.FlagSet, name, short, kind, usage string) {
	if flag := set.VarPF(passed{name, kind, p}, name, short, usage); kind == "bool" {
		flag.NoOptDefVal = "true"
	}
}

func (p *policyFlags) addFile(set *pflag.FlagSet) {
	set.VarP(once{&p.file, "FILE"}, "policy", "p", "a policy in YAML or JSON, which flags add to")
}

func (p *policyFlags) addCeiling(set *pflag.FlagSet) {
	set.StringArrayVar(&p.ceilings, "ceiling", nil, "a `FILE` that the policy must fit inside; repeatable")
}

func (p *policyFlags) addNetwork(set *pflag.FlagSet) {
	p.addFile(set)
	p.add(set, "allow", "a", "DEST", "grant [SCHEME://]HOST[:PORTS]; without ports, TCP 80 and 443")
	p.add(set, "deny", "", "DEST", "refuse a destination, whatever is granted")
	p.add(set, "unrestricted", "", "bool", "grant every public destination")
	p.addCeiling(set)
}

func (p *policyFlags) addFilesystem(set *pflag.FlagSet) {
	p.add(set, "read", "r", "PATH", "make a path visible, read-only")
	p.add(set, "write", "w", "PATH", "make a path visible and writable; a missing folder is created")
	p.add(set, "hide", "", "PATH", "make a path unreadable inside a visible one")
	p.add(set, "workdir", "C", "PATH", "start there (default: here if visible, else home)")
}

func (p *policyFlags) addProcess(set *pflag.FlagSet) {
	p.add(set, "env", "e", "NAME[=VALUE]", "pass or set a variable")
	p.add(set, "secret", "", "NAME", "pass a variable, and mask its value in the output")
	p.add(set, "user", "", "USER[:GROUP]", "who the command runs as; for a root caller")
}

func (p *policyFlags) addLimits(set *pflag.FlagSet) {
	p.add(set, "timeout", "", "DURATION", "end the command after this long, such as 30s")
	p.add(set, "grace", "", "DURATION", "the wait between SIGTERM and SIGKILL (default 2s)")
	p.add(set, "memory", "", "SIZE", "memory for all processes together, such as 512MiB")
	p.add(set, "cpus", "", "NUMBER", "processor time, in processors, such as 1.5")
	p.add(set, "pids", "", "NUMBER", "processes and threads")
	p.add(set, "scratch", "", "SIZE", "the size of /tmp, home and the like together (default 1GiB)")
	p.add(set, "max-output", "", "SIZE", "keep only the head and tail of a longer stream")
}

// admission is the outcome of reading and admitting what the flags name.
type admission struct {
	policy *policy.Policy // nil unless the report is valid
	report policy.Report
	input  policy.Input
}

func (a admission) sources() []policy.Source {
	if a.input.File == nil {
		return a.input.Ceilings
	}
	return append([]policy.Source{*a.input.File}, a.input.Ceilings...)
}

// admit fails only if a file cannot be read.
func (p *policyFlags) admit() (a admission, err error) {
	a.input.Flags = p.flags
	a.input.Dir, _ = os.Getwd() // without one, admission refuses relative paths
	if p.file != "" {
		source, err := readSource(p.file)
		if err != nil {
			return a, err
		}
		a.input.File = &source
	}
	for _, name := range p.ceilings {
		source, err := readSource(name)
		if err != nil {
			return a, err
		}
		a.input.Ceilings = append(a.input.Ceilings, source)
	}
	a.policy, a.report = policy.Admit(a.input)
	return a, nil
}

// admitIfReadable has only the policy, and only if reading that consumes nothing.
// It tells where earlier runs may have written.
func (p *policyFlags) admitIfReadable() admission {
	if p.file != "" && len(filesBehind(p.file)) == 0 {
		return admission{}
	}
	a, _ := (&policyFlags{file: p.file, flags: p.flags}).admit() // the call is refused already
	return admission{policy: a.policy}
}

// files returns the policy and ceiling files that are in the file system.
func (p *policyFlags) files() []string {
	return filesBehind(append([]string{p.file}, p.ceilings...)...)
}
