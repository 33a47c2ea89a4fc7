package glob

import (
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func draw(t *rapid.T, segments string) string {
	return "/" + strings.Join(rapid.SliceOfN(rapid.SampledFrom(strings.Split(segments, " ")), 1, 4).Draw(t, "segments"), "/")
}

const patternSegments, nameSegments = "a b * * ** ** a* *b a*b ?", "a a b ab aab ba * ** ? "

func TestMatchAgreesWithARegularExpression(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pattern := draw(t, patternSegments)
		text := strings.NewReplacer(`/\*\*`, `(/[^/]*)*`, `\*`, `[^/]*`).Replace(regexp.QuoteMeta(pattern))
		model := regexp.MustCompile("^" + text + "$")
		for range 50 {
			name := draw(t, nameSegments)
			if got := Match(pattern, name); got != model.MatchString(name) {
				t.Fatalf("Match(%q, %q) is %v", pattern, name, got)
			}
		}
	})
}

func TestCoversNeverClaimsTooMuch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		outer := draw(t, patternSegments)
		if !Covers(outer, outer) {
			t.Fatalf("%q does not cover itself", outer)
		}
		for range 50 {
			inner := draw(t, patternSegments)
			for _, many := range []string{"", "/x", "/x/y"} {
				for _, part := range []string{"", "x"} {
					name := strings.NewReplacer("/**", many, "*", part).Replace(inner)
					if Covers(outer, inner) && !Match(outer, name) {
						t.Fatalf("%q is said to cover %q, but does not match %q", outer, inner, name)
					}
				}
			}
		}
	})
}

func TestCoversTheUsualPatterns(t *testing.T) {
	for outer, inners := range map[string]string{"/a/**": "/a /a/* /a/b/** /a/**/c", "/a/*": "/a/b /a/b*", "/v*": "/v1.*"} {
		for inner := range strings.FieldsSeq(inners) {
			if !Covers(outer, inner) || Covers(inner, outer) {
				t.Errorf("%s is not wider than %s", outer, inner)
			}
		}
	}
}

// A matcher that backtracks over every star would never finish these.
func TestManyStarsFinish(t *testing.T) {
	if Match(strings.Repeat("*a", 100)+"b", strings.Repeat("a", 1000)) ||
		Match(strings.Repeat("**/a/", 100)+"b", strings.Repeat("a/", 1000)) {
		t.Error("the name has no b")
	}
}
