package policyfile

import (
	"testing"

	"github.com/postern/postern/internal/authoring/granttest"
)

func TestEveryFieldOfAGrantIsAdded(t *testing.T) {
	full := granttest.Full(t)
	for _, old := range []string{"version: 1", "{}"} {
		text, err := Extend([]byte(old), []Addition{Grant(full[0], "a comment"), Grant(full[1], "")}, false)
		if err != nil {
			t.Fatal(err)
		}
		granttest.Expect(t, text, full...)
	}
}
