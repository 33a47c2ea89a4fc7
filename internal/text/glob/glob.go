// Package glob matches and compares patterns for names that slashes divide: the
// paths of URLs and programs, and git's refs. In a pattern, * is one segment or a
// part of one, and a segment ** is any number of segments. Nothing else is special.
package glob

import "strings"

// Match reports whether pattern matches all of name.
func Match(pattern, name string) bool {
	return wildcard(strings.Split(pattern, "/"), strings.Split(name, "/"), "**", matchSegment)
}

// Covers reports whether outer matches every name that inner does. It can miss
// that for unusual patterns, but it never claims it wrongly.
func Covers(outer, inner string) bool {
	// A star in inner is then matched only by a star in outer, which matches whatever it stands for.
	return wildcard(strings.Split(outer, "/"), strings.Split(inner, "/"), "**", func(o, i string) bool {
		return i != "**" && matchSegment(o, i)
	})
}

func matchSegment(pattern, segment string) bool {
	return wildcard([]byte(pattern), []byte(segment), '*', func(p, s byte) bool { return p == s })
}

// wildcard matches a sequence against a pattern in which star is any number of elements.
// After a mismatch only the latest star takes one more, so the time is at most the product of the lengths.
func wildcard[T comparable](pattern, text []T, star T, matches func(p, t T) bool) bool {
	p, t, afterStar, resume := 0, 0, -1, 0
	for t < len(text) {
		switch {
		case p < len(pattern) && pattern[p] == star:
			p++
			afterStar, resume = p, t
		case p < len(pattern) && matches(pattern[p], text[t]):
			p, t = p+1, t+1
		case afterStar >= 0:
			resume++
			p, t = afterStar, resume
		default:
			return false
		}
	}
	for p < len(pattern) && pattern[p] == star {
		p++
	}
	return p == len(pattern)
}
