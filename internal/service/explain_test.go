package service

import (
	"errors"
	"os"
	"testing"
)

func TestExplainMatchesABinaryAsARunDoes(t *testing.T) {
	dir := t.TempDir()
	if err := errors.Join(
		os.MkdirAll(dir+"/tool/bin", 0o755), os.WriteFile(dir+"/tool/bin/main", nil, 0o755), os.WriteFile(dir+"/other", nil, 0o755),
		os.Symlink("tool", dir+"/current"), os.Symlink("tool/bin/main", dir+"/in"), os.Symlink("../other", dir+"/tool/out"),
	); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		program, binary string
		covered         bool
	}{
		{"/in", "/tool/bin/main", true},
		{"/other", "/tool/bin/main", false},
		{"/tool/bin/main", "/tool/**", true},
		{"/tool/bin/main", "/tool/bin/ma*", true},
		{"/tool/bin/main", "/tool/*", false},
		{"/in", "/current/**", true},
		{"/tool/out", "/tool/**", false},
		{"/missing/main", "/missing/*", true},
	} {
		if got := sameProgram(dir+c.program, dir+c.binary); got != c.covered {
			t.Errorf("%s under a grant for %s: got %v", c.program, c.binary, got)
		}
	}
}
