package policy

import (
	"strings"
	"testing"
)

func TestWildcardOverAPublicSuffixGetsAWarning(t *testing.T) {
	for want, texts := range map[string]string{
		"PUBLIC_SUFFIX --allow": "allow=*.co.uk allow=**.com.au allow=*.GitHub.io allow=*.workers.dev allow=**.amazonaws.com allow=*.公司.cn",
		"":                      "allow=github.io allow=*.example.co.uk allow=**.me.github.io allow=*.amazonaws.com deny=*.co.uk",
	} {
		for text := range strings.FieldsSeq(texts) {
			if _, report := Admit(Input{Flags: flags(text)}); !report.Valid || summary(report.Warnings) != want {
				t.Errorf("%s: got %+v, want %q", text, report, want)
			}
		}
	}
}
