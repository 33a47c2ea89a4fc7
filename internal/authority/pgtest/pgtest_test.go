//go:build integration

package pgtest

import "testing"

func TestACommitOutlivesACrash(t *testing.T) {
	defer CloseShared()
	database := Fresh(t)
	if _, err := database.SQL("CREATE TABLE kept AS SELECT 7 AS n"); err != nil {
		t.Fatal(err)
	}
	database.Server.Stop()
	if _, err := database.SQL("SELECT 1"); err == nil {
		t.Error("a stopped server answers")
	}
	if err := database.Server.Start(); err != nil {
		t.Fatal(err)
	}
	if got, err := database.SQL("SELECT n FROM kept"); got != "7" {
		t.Errorf("want 7, got %q (%v)", got, err)
	}
}
