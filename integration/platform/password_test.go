//go:build integration

package platform

import (
	"os"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/internal/authority/pgtest"
)

func TestNoErrorShowsTheStoresPassword(t *testing.T) {
	h := harness.New(t)
	good := h.UsePostgreSQL()
	h.Install("")
	const secret = pgtest.Password
	server := good.Server.Host + ":" + good.Server.Port
	for address, cause := range map[string]string{
		"postgres://postern:" + secret + "x@" + server + "/" + good.Name:               "authentication failed",
		"postgres://postern@" + server + "/missing?password=" + secret:                 "does not exist",
		"postgres://postern:" + secret + "@" + server + "/d?sslmode=often":             "sslmode",
		"postgres://postern@" + server + "/d?password=" + secret + "&sslmode=often":    "sslmode",
		"postgres://postern:" + secret + "@127.0.0.1:1/d":                              "STORE_UNAVAILABLE",
		"postgres://postern:" + secret + "@127.0.0.1:port/d":                           "URL",
		"postgres://postern:" + secret + "%zz@" + server + "/d":                        "URL",
		"postgres://postern:a@" + secret + "@" + server + "/d":                         "URL",
		"postgres://postern:a/" + secret + "@" + server + "/d":                         "URL",
		"postgres://postern:" + secret + "#a@" + server + "/d":                         "authentication failed",
		"postgress://postern:" + secret + "@" + server + "/d":                          "postgres://",
		"host=127.0.0.1 port=" + good.Server.Port + " user=postern password=" + secret: "postgres://",
	} {
		for _, args := range [][]string{
			{"workspace", "add", "other", "--admin", "a", "--json", "--store", address},
			{"run", "--json", "--installation", harness.Installation, "--store", address, "--", "true"},
			{"store", "copy", "--json", "--as-operator", "--to", address},
		} {
			out := keepsPassword(h.Postern(args...)).Says(cause)
			out.Expect(out.Exit != 0, "a failure")
		}
	}
	keepsPassword(h.Exec("ls", "-A"))
}

func TestACommandCannotReadTheStoresPassword(t *testing.T) {
	h := harness.New(t)
	database := h.UsePostgreSQL()
	h.Install("")
	const look = "env; cat pgpass /proc/*/environ /proc/*/cmdline 2>/dev/null || :; echo looked"
	check := func() {
		h.Helper()
		keepsPassword(h.Call(look).Exits(0).Says("looked"))
		keepsPassword(h.Sh("--env POSTERN_STORE --env PGPASSWORD --read .", look).Exits(0).Says("looked"))
	}
	check()

	h.SetStore(strings.Replace(database.URL, ":"+pgtest.Password, "", 1))
	h.Postern("audit").Says("authentication failed")
	h.Env = append(h.Env, "PGPASSWORD="+pgtest.Password)
	check()

	file := h.Write("pgpass", "*:*:*:postern:"+pgtest.Password+"\n")
	h.Must(os.Chmod(file, 0o600))
	h.Env = append(h.Env, "PGPASSWORD=", "PGPASSFILE="+file)
	check()
}
