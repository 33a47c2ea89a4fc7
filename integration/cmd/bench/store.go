package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/postern/postern/integration/internal/lab"
	"github.com/postern/postern/internal/authority/pgtest"
)

// perWorkspace is how many installations each workspace of a large store has.
const perWorkspace = 20

// durableServer starts a PostgreSQL server that waits for its disk at each commit, as SQLite does.
func durableServer() (*pgtest.Server, error) {
	server, err := pgtest.New("127.0.0.1")
	if err != nil {
		return nil, err
	}
	for _, statement := range []string{"ALTER SYSTEM SET fsync = on", "ALTER SYSTEM SET full_page_writes = on", "SELECT pg_reload_conf()"} {
		if _, err := server.SQL("postgres", statement); err != nil {
			server.Close()
			return nil, err
		}
	}
	return server, nil
}

func installationID(n int) string { return fmt.Sprintf("w%d/a%d/env", n/perWorkspace, n%perWorkspace) }

// largeStore has postern install a package once, and SQL repeat that row.
func largeStore(l *lab.Lab, server *pgtest.Server, installations int) (pgtest.Database, error) {
	database, err := server.NewDatabase()
	manifest := filepath.Join(l.Dir, "env.yaml")
	if err := errors.Join(err, os.WriteFile(manifest, []byte("name: env\ncommand: [/usr/bin/env]\npolicy: "+benchPolicy), 0o644)); err != nil {
		return database, err
	}
	var added struct{ Ref string }
	out, err := output(l.Postern, "package", "add", manifest, "--store", database.URL, "--json")
	if err := errors.Join(err, json.Unmarshal(out, &added)); err != nil {
		return database, err
	}
	for _, args := range [][]string{
		{"workspace", "add", "w0", "--admin", "admin"},
		{"installation", "add", added.Ref, "--workspace", "w0", "--agent", "a0", "--actor", "admin"},
	} {
		if _, err := output(slices.Concat([]string{l.Postern}, args, []string{"--store", database.URL})...); err != nil {
			return database, err
		}
	}
	_, err = database.SQL(fmt.Sprintf(`
		INSERT INTO workspaces (name) SELECT 'w' || n FROM generate_series(1, (%[1]d - 1) / %[2]d) n;
		INSERT INTO admins SELECT name, 'admin' FROM workspaces WHERE name <> 'w0';
		INSERT INTO installations SELECT other.* FROM installations first, generate_series(1, %[1]d - 1) n,
			jsonb_populate_record(first, jsonb_build_object(
				'id', format('w%%s/a%%s/env', n / %[2]d, n %% %[2]d), 'workspace', 'w' || n / %[2]d, 'agent', 'a' || n %% %[2]d)) other;
		ANALYZE`, installations, perWorkspace))
	return database, err
}

// storeCalls counts whole calls of /bin/true, each of another installation, with two at once for each CPU.
func storeCalls(l *lab.Lab) (table, error) {
	server, err := durableServer()
	if err != nil {
		return nil, err
	}
	defer server.Close()
	type contender struct {
		name    string
		argv    func(n int) []string
		samples []float64
	}
	contenders := []contender{{name: "plain run", argv: func(int) []string {
		return []string{l.Postern, "run", "-a", "web.example", "-a", "*.cdn.example", "-a", "other.example:7", "--", "/usr/bin/env", "true"}
	}}}
	for _, thousands := range []int{2, 20} {
		size, file := thousands*1000, filepath.Join(l.Dir, fmt.Sprint("store-", thousands, ".db"))
		database, err := largeStore(l, server, size)
		if err != nil {
			return nil, err
		}
		if _, err := output(l.Postern, "store", "copy", "--store", database.URL, "--to", file, "--as-operator"); err != nil {
			return nil, err
		}
		for _, store := range [][2]string{{"SQLite", file}, {"PostgreSQL", database.URL}} {
			contenders = append(contenders, contender{
				name: fmt.Sprintf("%s, %d,000 installations", store[0], thousands),
				argv: func(n int) []string {
					const stride = 7919 // a prime, so that the calls spread over the store
					return []string{l.Postern, "run", "--store", store[1], "--installation", installationID(n * stride % size), "--", "true"}
				},
			})
		}
	}
	const turns = 5
	for turn := range turns {
		for n := range contenders {
			c := &contenders[n]
			rate, err := callRate(*rounds, callsAtOnce(), func(call int) error {
				_, err := output(c.argv(turn**rounds + call)...)
				return err
			})
			if err != nil {
				return nil, fmt.Errorf("%s: %w", c.name, err)
			}
			c.samples = append(c.samples, rate)
		}
	}
	var t table
	for _, c := range contenders {
		t = append(t, row{what: c.name, value: median(c.samples), unit: "calls/s"})
	}
	return t, nil
}

func callRate(calls, atOnce int, call func(n int) error) (float64, error) {
	slots, failures := make(chan struct{}, atOnce), make([]error, calls)
	var all sync.WaitGroup
	start := time.Now()
	for n := range calls {
		slots <- struct{}{}
		all.Go(func() {
			failures[n] = call(n)
			<-slots
		})
	}
	all.Wait()
	return float64(calls) / time.Since(start).Seconds(), errors.Join(failures...)
}

// storeConnections counts the database's connections while 100 runs of 100 installations are live on one host.
func storeConnections(l *lab.Lab) (table, error) {
	server, err := durableServer()
	if err != nil {
		return nil, err
	}
	defer server.Close()
	database, err := largeStore(l, server, crowdSize)
	if err != nil {
		return nil, err
	}
	next := 0
	stop, err := gather(sandbox{argv: func(command ...string) ([]string, error) {
		next++
		return append([]string{l.Postern, "run", "--store", database.URL, "--installation", installationID(next - 1), "--"}, command...), nil
	}})
	var most float64
	time.Sleep(settleTime)
	// This is longer than the time between two renewals of a lease.
	for end := time.Now().Add(10 * time.Second); err == nil && time.Now().Before(end); time.Sleep(apart) {
		var count string
		if count, err = database.SQL("SELECT count(*) FROM pg_stat_activity WHERE usename = 'postern'"); err == nil {
			n, _ := strconv.ParseFloat(count, 64) // it is a number
			most = max(most, n)
		}
	}
	return table{{what: "most at any sample", value: most, unit: "connections"}}, errors.Join(err, stop())
}
