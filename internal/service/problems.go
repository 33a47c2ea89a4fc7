package service

import (
	"errors"
	"fmt"
	"slices"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/policy"
)

// Report is a policy.Report with the files that its problems point into.
type Report struct {
	policy.Report
	Sources []policy.Source `json:"-"`
}

// Refusal is the error for a request whose answer is no, as opposed to a failure
// to answer. Its report has at least one error.
type Refusal struct{ Report }

func (r Refusal) Error() string { return r.Errors[0].Error() }

// RefusalOf returns the refusal for problems.
func RefusalOf(problems ...policy.Problem) Refusal {
	return Refusal{Report{Report: policy.Report{Errors: problems, Warnings: []policy.Problem{}}}}
}

// UsageError is a mistake in the request itself, such as two fields that exclude each other.
type UsageError struct{ error }

// Usagef formats a UsageError.
func Usagef(format string, args ...any) error { return UsageError{fmt.Errorf(format, args...)} }

// ProblemOf returns the problem in err, or else blames the host.
func ProblemOf(err error) policy.Problem {
	if problem, ok := errors.AsType[policy.Problem](err); ok {
		return problem
	}
	return policy.Problem{Code: code.HostUnsupported, Message: err.Error()}
}

func hasCode(problems []policy.Problem, code string) bool {
	return slices.ContainsFunc(problems, func(problem policy.Problem) bool { return problem.Code == code })
}
