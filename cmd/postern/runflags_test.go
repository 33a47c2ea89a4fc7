package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestRunsHelpLeadsWithAFewFlagsAndListsEachOnce(t *testing.T) {
	help := flagHelp()
	first, _, _ := strings.Cut(help, "\n\n")
	if !strings.HasPrefix(first, "\nCommon flags:\n  -a, --allow ") || strings.Count(first, "\n") > 11 {
		t.Errorf("the help begins with:%s", first)
	}
	runCommand(nil, nil).Flags().VisitAll(func(flag *pflag.Flag) {
		if n := len(regexp.MustCompile(`(?m)^  (-., |    )--`+flag.Name+` `).FindAllString(help, -1)); n != 1 {
			t.Errorf("--%s is listed %d times", flag.Name, n)
		}
	})
}
