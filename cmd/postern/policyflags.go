package main

import (
	"errors"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/policy"
)

// policyFlags collects the flags that make a policy. It only passes their text
// on, so that flags and files go through the same admission.
type policyFlags service.PolicyRequest

// policyFlag is a flag whose values go to admission unparsed.
type policyFlag struct {
	name, kind string
	to         *policyFlags
}

func (p policyFlag) String() string { return "" }
func (p policyFlag) Type() string   { return p.kind }

func (p policyFlag) Set(value string) error {
	if p.kind == "bool" {
		if on, err := strconv.ParseBool(value); err != nil || !on {
			return errors.New("it takes no value")
		}
	}
	p.to.Flags = append(p.to.Flags, policy.Flag{Name: p.name, Value: value})
	return nil
}

// once is a flag that may not be repeated, as only its last value would count.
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
	flag := set.VarPF(policyFlag{name, kind, p}, name, short, usage)
	if kind == "bool" {
		flag.NoOptDefVal = "true"
	}
}

func (p *policyFlags) addFile(set *pflag.FlagSet) {
	set.VarP(once{&p.File, "FILE"}, "policy", "p", "a policy in YAML or JSON, which flags add to")
}

func (p *policyFlags) addCeiling(set *pflag.FlagSet) {
	set.StringArrayVar(&p.Ceilings, "ceiling", nil, "a `FILE` that the policy must fit inside; repeatable")
}

func (p *policyFlags) addNetwork(set *pflag.FlagSet) {
	p.addFile(set)
	p.add(set, "allow", "a", "DEST", "grant [SCHEME://]HOST[:PORTS] (default TCP 80, 443), '[METHOD ]URL' or preset:NAME")
	p.add(set, "deny", "", "DEST", "refuse a destination or a request, whatever is granted")
	p.add(set, "unrestricted", "", "bool", "grant every public destination")
	p.addCeiling(set)
}

func (p *policyFlags) addFilesystem(set *pflag.FlagSet) {
	p.add(set, "image", "", "REF", "run in a container image: NAME[:TAG|@DIGEST], oci:PATH[:TAG] or docker-archive:FILE")
	p.add(set, "rootfs", "", "DIR", "run with this folder as the root, and leave it unchanged")
	p.add(set, "read", "r", "PATH", "make a path visible, read-only")
	p.add(set, "write", "w", "PATH", "make a path visible and writable; a missing folder is created")
	p.add(set, "overlay", "", "PATH", "make a folder visible and writable, and leave the host's copy unchanged")
	p.add(set, "mount", "", "SRC:DST[:ro|rw|overlay]", "show a path elsewhere (default ro)")
	p.add(set, "hide", "", "PATH", "make a path, or a pattern such as '**/*.key', unreadable inside a visible one")
	p.add(set, "with", "", "NAME,...", "show a toolchain as you have it: git, go, java, node, python, rust")
	p.add(set, "workdir", "C", "PATH", "start there (default: here if visible, else home)")
}

func (p *policyFlags) addProcess(set *pflag.FlagSet) {
	p.add(set, "env", "e", "NAME[=VALUE]", "pass or set a variable; 'CI_*' passes all with that prefix")
	p.add(set, "secret", "", "NAME[@HOST,...]", "pass a variable and mask it in the output; with hosts, pass a placeholder")
	p.add(set, "user", "", "USER[:GROUP]", "who the command runs as; for a root caller")
	p.add(set, "permit", "", "WHAT", "let the command use user-namespaces or perf")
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
