package authority

import (
	"slices"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/policy"
)

// Narrowing is what a call adds to its installation's policy.
type Narrowing struct {
	// Flags may only add deny entries, tighten limits and name the user.
	Flags []policy.Flag
	// Ceilings bound all of the policy, the package's own grants too.
	Ceilings []policy.Source
}

func (r Request) narrowing() Narrowing { return Narrowing{r.Flags, r.Ceilings} }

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
		Hint:    "a call can only add --deny and --ceiling, and tighten limits; the workspace's admin decides the rest",
	}
}

// checkFlags needs no installation, so its answer tells nothing about one.
func checkFlags(flags []policy.Flag, invoker account.Account) (problems []policy.Problem) {
	for _, flag := range flags {
		if flag.Name == "user" && gainsAccess(invoker, flag.Value) {
			problems = append(problems, policy.Problem{
				Place: policy.Place{Flag: "--user"}, Code: code.InvalidValue,
				Message: "a call cannot run with access that its invoker lacks",
				Hint:    "name the invoking user or nobody, or make the call as root without sudo",
			})
		}
		if _, isLimit := limitsOf(&policy.Policy{})[flag.Name]; !isLimit && flag.Name != "deny" && flag.Name != "user" {
			problems = append(problems, Widens(flag.Name))
		}
	}
	return problems
}

// gainsAccess reports whether a command that runs as user could open files that invoker cannot.
func gainsAccess(invoker account.Account, user string) bool {
	const nobody = 65534
	if invoker.UID == 0 {
		return false
	}
	wanted, err := account.Lookup(strings.TrimSpace(user))
	if err != nil {
		return true
	}
	return wanted.UID != invoker.UID && wanted.UID != nobody ||
		wanted.GID != invoker.GID && wanted.GID != nobody && !slices.Contains(invoker.Groups, wanted.GID)
}

// admitCall is admit for a call, at its start and while it is live. It drops the
// warnings, which could reveal the admin's choice.
func (i Installation) admitCall(call Narrowing) (*policy.Policy, policy.Report) {
	report := policy.Report{Errors: i.disabled(), Warnings: []policy.Problem{}}
	if i.Disabled {
		return nil, report
	}
	admitted, own := i.admit(nil, Narrowing{Flags: call.Flags})
	report.Errors = own.Errors
	if own.Valid {
		report.Errors = append(report.Errors, i.checkLimits(admitted, call.Flags)...)
	}
	if len(report.Errors) == 0 && len(call.Ceilings) > 0 {
		admitted, report.Errors = i.admitUnderCeilings(call)
	}
	if report.Valid = len(report.Errors) == 0; !report.Valid {
		return nil, report
	}
	return admitted, report
}

// admitUnderCeilings takes an installation that fits its workspace, so each problem is one of the call's ceilings.
func (i Installation) admitUnderCeilings(call Narrowing) (*policy.Policy, []policy.Problem) {
	admitted, report := i.admit(nil, call)
	for _, ceiling := range call.Ceilings {
		report.Errors = append(report.Errors, i.pkg.outside(ceiling, "have the ceiling's owner add it")...)
	}
	for n, problem := range report.Errors {
		if problem.Code == code.OutsideCeiling {
			report.Errors[n].Place = policy.Place{Flag: "--ceiling"}
		}
	}
	return admitted, report.Errors
}

// withoutDetails rewords what would show a call what its admin chose. The audit has the details.
func (r Refusal) withoutDetails() Refusal {
	for n, problem := range r {
		switch {
		case problem.Code != code.OutsideCeiling:
		case problem.Flag == "--ceiling":
			r[n].Message, r[n].Hint = "the installation does not fit the call's ceiling", "`postern audit` has the cause"
		default:
			r[n].Message = "the installation no longer fits its workspace's ceiling"
			r[n].Hint = "its admin finds the cause with `postern installation show`"
		}
	}
	return slices.Compact(r)
}

// checkLimits refuses each flag whose limit is looser than the package's.
func (i Installation) checkLimits(admitted *policy.Policy, flags []policy.Flag) (problems []policy.Problem) {
	if !slices.ContainsFunc(flags, func(flag policy.Flag) bool { return flag.Name != "deny" }) {
		return nil
	}
	base, _ := policy.Admit(policy.Input{Package: &i.pkg.source})
	asked, allowed := limitsOf(admitted), limitsOf(base)
	for _, flag := range flags {
		if limit := allowed[flag.Name]; asked[flag.Name] > limit && (limit > 0 || flag.Name == "grace") {
			problems = append(problems, Widens(flag.Name))
		}
	}
	return problems
}

// CallPolicy returns the policy that a call would start with now. It starts nothing, and writes nothing.
func (s *Store) CallPolicy(id string, call Narrowing) (admitted *policy.Policy, err error) {
	err = s.read(func(t tx) error {
		i, err := t.installation(id)
		if err != nil {
			return err
		}
		var report policy.Report
		admitted, report = i.admitCall(call)
		return Refusal(report.Errors).orNil()
	})
	return admitted, err
}
