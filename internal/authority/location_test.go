package authority

import (
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestNoErrorShowsAPassword(t *testing.T) {
	for _, address := range []string{
		"postgres://u:sesame@127.0.0.1:1/db", "postgresql://127.0.0.1:1/db?password=sesame", "postgres://u:sesame@127.0.0.1:1/db?sslmode=x",
		"postgres://u:a@sesame@127.0.0.1:1/db", "postgres://u:1/sesame@127.0.0.1:1/db", "postgres://u:sesame?a@127.0.0.1:1/db",
		"postgres://u:sesame%zz@127.0.0.1:1/db", "postgres://127.0.0.1:1/db?password=a@sesame", "postgres://u:sesame/db",
		"postgress://u:sesame@127.0.0.1:1/db", "host=127.0.0.1 password=sesame", "postgres://127.0.0.1:1/db?password=a&sesame",
	} {
		store := AtURL(address, Host{})
		_, err := store.Workspaces()
		if !IsURL(address) || err == nil || strings.Contains(fmt.Sprint(err, store.path), "sesame") {
			t.Errorf("%s: %v", address, err)
		}
	}
}

func TestARunGetsNoVariableWithTheStoresPassword(t *testing.T) {
	const with, without = "POSTERN_STORE=postgres://u:sesame@db/db", "POSTERN_STORE=postgres://u@db/db"
	all := []string{with, without, "PGPASSWORD=sesame", "PGHOST=db"}
	if got := AtURL("postgres://db/db", Host{}).WithoutPassword(all); !slices.Equal(got, []string{without, "PGHOST=db"}) {
		t.Error(got)
	}
	if got := At("store.db").WithoutPassword(all); !slices.Equal(got, all[1:]) {
		t.Error(got)
	}
}

func TestOnlyARegularPasswordFileIsHidden(t *testing.T) {
	file := fixture{dir: t.TempDir()}.write("pgpass", "*:*:*:*:sesame")
	t.Setenv("PGPASSFILE", file)
	t.Setenv("PGSERVICEFILE", os.DevNull)
	if paths := AtURL("postgres://db/db", Host{}).Paths(); !slices.Contains(paths, file) || slices.Contains(paths, os.DevNull) {
		t.Error(paths)
	}
}

// A new field of an Installation that an update leaves out fails this.
func TestAnUpdateHasTheWholeInstallation(t *testing.T) {
	f := newFixture(t)
	_, _, err := f.AsOperator().SetWorkspace("root", "acme", nil, nil, source(ceiling))
	must(0, err)
	f.install(eligible+"settings: [A]\nauth: [B]", Change{
		Settings: map[string]string{"A": "1"}, Auth: map[string]string{"B": "file:/b"},
		Additions: source("network: {grants: [{id: x, host: a.db.example, http: [{methods: [GET], path: /a}]}, 'icmp://a.db.example']}"),
	})
	want := must(f.Installation(id)).Installation
	var received update
	must(0, json.Unmarshal(must(json.Marshal(update{Content: contentOf(want)})), &received))
	want.workspace.Admins, want.workspace.Ceiling, want.workspace.PlatformCeiling = nil, nil, nil // only for display
	got := *must(received.installation())
	sameAdditions := reflect.DeepEqual(got.Additions.asFile(id), want.Additions.asFile(id))
	got.Additions, want.Additions = nil, nil // each has its place in the file that it was read from
	if !sameAdditions || !reflect.DeepEqual(got, want) {
		t.Errorf("want %+v, got %+v", want, got)
	}
}
