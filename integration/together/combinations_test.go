//go:build integration

package together

import (
	"math/rand/v2"
	"slices"
	"strings"
)

// A choice is one value of one feature.
type choice string

const (
	asRoot, underSudo, withoutRoot       choice = "root", "sudo", "rootless"
	onHost, inImage, inRootfs            choice = "host", "image", "rootfs"
	written, overlayDropped, overlayKept choice = "write", "overlay", "kept-overlay"
	plainGrants, withRules               choice = "no-rules", "rules"
	noToken, maskedToken, outsideToken   choice = "no-token", "masked-token", "credential"
	direct, proxied                      choice = "direct", "proxy"
	noLimits, ownLimits, cgroupLimits    choice = "no-limits", "time-and-space", "cgroup"
	ownPolicy, installed                 choice = "policy", "installation"
	commandLine, served                  choice = "run", "server"

	// prepared is not chosen, but follows from the other choices.
	prepared choice = "prepared"
)

var features = [][]choice{
	{asRoot, underSudo, withoutRoot},
	{onHost, inImage, inRootfs},
	{written, overlayDropped, overlayKept},
	{plainGrants, withRules},
	{noToken, maskedToken, outsideToken},
	{direct, proxied},
	{noLimits, ownLimits, cgroupLimits},
	{ownPolicy, installed},
	{commandLine, served},
}

// A combination has one choice for each feature.
type combination []choice

func (c combination) has(choices ...choice) bool {
	return !slices.ContainsFunc(choices, func(one choice) bool { return !slices.Contains(c, one) })
}

func (c combination) String() string {
	var names []string
	for _, one := range c {
		names = append(names, string(one))
	}
	return strings.Join(names, ",")
}

type pair [2]choice

type refusal struct {
	cause      pair
	code, says string
}

// rightRefusals are all that postern may refuse. Every other combination has to work.
var rightRefusals = []refusal{
	{pair{withoutRoot, cgroupLimits}, "HOST_UNSUPPORTED", "cgroup"},         // The lab delegates no cgroup to a user.
	{pair{inRootfs, installed}, "INVALID_VALUE", "cannot widen or replace"}, // A package's ref has to cover its root.
}

func (c combination) refusals() []refusal {
	return slices.DeleteFunc(slices.Clone(rightRefusals), func(r refusal) bool { return !c.has(r.cause[:]...) })
}

// startsPrepared is the manual's table of cold starts. Every job has a named path, and ownLimits sets scratch.
func (c combination) startsPrepared() bool {
	return c.has(served, onHost, written) && !c.has(withoutRoot) && !c.has(ownLimits)
}

// covers returns the pairs that a run of c tests. A refusal tests only its cause, and only if it has no other.
func (c combination) covers() (pairs []pair) {
	if refusals := c.refusals(); len(refusals) == 1 {
		return []pair{refusals[0].cause}
	} else if len(refusals) > 1 {
		return nil
	}
	if c.startsPrepared() {
		c = append(slices.Clip(c), prepared)
	}
	for i, first := range c {
		for _, second := range c[i+1:] {
			pairs = append(pairs, pair{first, second})
		}
	}
	return pairs
}

// pick returns random combinations: a few that cover every pair between them, and then others, up to atLeast in all.
func pick(random *rand.Rand, atLeast int) (picked []combination) {
	rest := []combination{nil}
	for _, choices := range features {
		var longer []combination
		for _, c := range rest {
			for _, one := range choices {
				longer = append(longer, append(slices.Clip(c), one))
			}
		}
		rest = longer
	}
	random.Shuffle(len(rest), func(i, j int) { rest[i], rest[j] = rest[j], rest[i] })

	for covered := map[pair]bool{}; ; {
		best, most := 0, []pair(nil)
		for i, c := range rest {
			if fresh := slices.DeleteFunc(c.covers(), func(p pair) bool { return covered[p] }); len(fresh) > len(most) {
				best, most = i, fresh
			}
		}
		if len(most) == 0 {
			return append(picked, rest[:max(0, atLeast-len(picked))]...)
		}
		for _, p := range most {
			covered[p] = true
		}
		picked = append(picked, rest[best])
		rest = slices.Delete(rest, best, best+1)
	}
}
