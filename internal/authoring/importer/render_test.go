package importer

import (
	"testing"

	"github.com/postern/postern/internal/authoring/granttest"
)

func TestEveryFieldOfAGrantIsWritten(t *testing.T) {
	c := converter{grants: granttest.Full(t)}
	text, err := c.render("occ")
	if err != nil {
		t.Fatal(err)
	}
	granttest.Expect(t, text, c.grants...)
}

func TestLayout(t *testing.T) {
	const want = `# Imported from occ settings.
# It differs from its source:
#   line 1: loopback is left out: the sandbox has its own, which needs no grant
version: 1
network:
  access: restricted
  grants:
    - {id: a, host: "*.a.test", ports: [80-81], binary: /bin/x}
`
	const loopback = `{"id": "b", "binary": "/x", "host": "localhost", "ports": [{"from": 1, "to": 1}]}`
	if got := translate("occ", "["+addition("*.a.test", `{"from": 80, "to": 81}`)+", "+loopback+"]", Options{}); got.Policy != want {
		t.Errorf("got %+v", got)
	}
}
