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
