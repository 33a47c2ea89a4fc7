package suggest

import (
	"fmt"
	"slices"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/policy"
)

const (
	fewerResults = "give fewer results at a time, and extend the policy with --policy"

	mostAttempts = 1 << 17
	// Each proposed rule is admitted and tried.
	mostRequests = 1 << 13
	// A verdict reads every entry for its host, so this bounds attempts times entries for one host.
	mostComparisons = 1 << 25
)

// distinct returns what the runs tried, without the repeats of one run in another.
func distinct(runs []Run) (denied, allowed []attempt) {
	for _, run := range runs {
		denied, allowed = append(denied, run.Network.Denied...), append(allowed, run.Network.Allowed...)
	}
	return withoutRepeats(denied), withoutRepeats(allowed)
}

func withoutRepeats(list []attempt) []attempt {
	seen := map[attempt]bool{}
	return slices.DeleteFunc(list, func(a attempt) bool {
		repeat := seen[a]
		seen[a] = true
		return repeat
	})
}

// checkSize refuses input that would take minutes. Its error is a [policy.Problem].
func checkSize(denied, allowed []attempt, base *policy.Network, ceilings []policy.Source) error {
	attempts, requests := len(denied)+len(allowed), 0
	for _, a := range denied {
		if a.Method != "" {
			requests++
		}
	}
	if requests > mostRequests {
		return policy.Problem{
			Code: code.TooLarge, Hint: fewerResults,
			Message: fmt.Sprintf("the results have %d different requests, and the limit is %d", requests, mostRequests),
		}
	}
	all := slices.Concat(base.Grants(), base.Deny())
	for _, ceiling := range ceilings {
		// A ceiling is also a valid policy, unless it has a range of localhost's ports.
		if p, _ := policy.Admit(policy.Input{File: &ceiling}); p != nil {
			all = append(all, p.Network.Grants()...)
		}
	}
	entries, most := map[hostKey]int{}, 1
	for _, e := range all {
		key := hostKey{e.Name, e.Prefix}
		entries[key] += max(1, len(e.HTTP)+len(e.Git))
		most = max(most, entries[key])
	}
	limit := min(mostAttempts, mostComparisons/most)
	if attempts <= limit {
		return nil
	}
	problem := policy.Problem{
		Code:    code.TooLarge,
		Message: fmt.Sprintf("the results have %d different entries, and the limit is %d", attempts, limit),
		Hint:    fewerResults,
	}
	if limit < mostAttempts {
		problem.Message += fmt.Sprintf(", as the policy and its ceilings have %d entries for one host", most)
		problem.Hint = "join that host's ports in one entry, or " + problem.Hint
	}
	return problem
}
