package authority

import (
	"slices"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/policy"
)

// limitsOf has the limits by their flags' names.
func limitsOf(p *policy.Policy) map[string]float64 {
	l := p.Limits
	return map[string]float64{
		"timeout": float64(l.Timeout), "grace": float64(l.Grace), "memory": float64(l.Memory), "cpus": l.CPUs,
		"pids": float64(l.Pids), "max-output": float64(l.MaxOutput), "scratch": float64(l.Scratch),
	}
}

// Widens is the refusal of a flag that a call of an installation cannot have.
func Widens(flag string) policy.Problem {
	return policy.Problem{
		Place: policy.Place{Flag: "--" + flag}, Code: code.InvalidValue,
		Message: "a call cannot widen or replace its installation's policy",
		Hint:    "a call can only add --deny and tighten limits; the workspace's admin decides the rest",
	}
}

// checkFlags needs no installation, so its answer tells nothing about one.
func checkFlags(flags []policy.Flag) (problems []policy.Problem) {
	for _, flag := range flags {
		if _, isLimit := limitsOf(&policy.Policy{})[flag.Name]; !isLimit && flag.Name != "deny" {
			problems = append(problems, Widens(flag.Name))
		}
	}
	return problems
}

// admitCall is admit with a call's flags, of which no limit may be looser than
// the package's. It drops the warnings, which could reveal the admin's choice.
func (i Installation) admitCall(flags []policy.Flag) (*policy.Policy, policy.Report) {
	admitted, report := i.admit(nil, flags...)
	report.Warnings = []policy.Problem{}
	if !report.Valid || !slices.ContainsFunc(flags, func(flag policy.Flag) bool { return flag.Name != "deny" }) {
		return admitted, report
	}
	base, _ := policy.Admit(policy.Input{Package: &i.pkg.source})
	asked, allowed := limitsOf(admitted), limitsOf(base)
	for _, flag := range flags {
		if limit := allowed[flag.Name]; asked[flag.Name] > limit && (limit > 0 || flag.Name == "grace") {
			report.Errors = append(report.Errors, Widens(flag.Name))
			admitted, report.Valid = nil, false
		}
	}
	return admitted, report
}
