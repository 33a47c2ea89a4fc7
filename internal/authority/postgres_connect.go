package authority

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"golang.org/x/sys/unix"
)

// This file reads a store's URL, keeps its password to itself, and connects.

const (
	// silenceTimeout is how long a server may take to accept a connection, or to acknowledge a packet.
	silenceTimeout = 5 * time.Second
	// answerTimeout is how long a server whose kernel still acknowledges packets may leave a statement
	// unanswered. It is longer than the wait for a lock.
	answerTimeout = 90 * time.Second
	// idleTimeout is how long a connection is kept for the next transaction.
	idleTimeout = 250 * time.Millisecond
)

// Host has this host's folders for a store on PostgreSQL.
type Host struct {
	// Cache is for packages. Its caller hides it from runs.
	Cache string
	// Runtime returns the folder in which the host's live runs find each other.
	Runtime func() (string, error)
}

// IsURL reports whether a store's location is not a path. A misspelt scheme
// counts, as does libpq's other syntax, or the password would become a file's name.
func IsURL(location string) bool {
	scheme, _, found := strings.Cut(location, "://")
	return found && !strings.Contains(scheme, "/") || strings.Contains(" "+location, " password=")
}

// AtURL returns the store in a PostgreSQL database, whose tables the first change creates.
// The PG variables of this process apply.
func AtURL(address string, host Host) *Store {
	p := &postgres{location: locate(address, host)}
	p.connect = sync.OnceValues(p.open)
	return &Store{path: p.name, db: p}
}

// location is a store's URL.
type location struct {
	address string
	// name has no password. It is all that a message may show.
	name     string
	query    url.Values
	password bool
	problem  error
	host     Host
	// patience is answerTimeout, except in tests.
	patience time.Duration
}

func locate(address string, host Host) location {
	scheme, rest, _ := strings.Cut(address, "://")
	l := location{address: address, name: scheme + "://...", host: host, password: true, patience: answerTimeout}
	user, server, hasUser := strings.Cut(rest, "@")
	if !hasUser {
		user, server = "", rest
	}
	server, query, _ := strings.Cut(server, "?")
	switch {
	case scheme != "postgres" && scheme != "postgresql":
		l.name, l.problem = "URL", errors.New("it must begin with postgres:// or postgresql://")
	case strings.Count(rest, "@") > 1 || strings.ContainsAny(user, "/?") || !hasNumericPorts(server):
		l.problem = errMalformed // It is not clear where the password ends.
	default:
		l.name = scheme + "://" + server
		l.query, _ = url.ParseQuery(query) // pgx reports what is malformed
		l.password = strings.Contains(user, ":") || strings.Contains(query, "password=") || l.query.Has("password")
	}
	return l
}

// hasNumericPorts is false for a URL such as postgres://user:password, which lacks its host.
func hasNumericPorts(server string) bool {
	hosts, _, _ := strings.Cut(server, "/")
	for host := range strings.SplitSeq(hosts, ",") {
		if _, port, _ := strings.Cut(host[strings.LastIndex(host, "]")+1:], ":"); strings.Trim(port, "0123456789") != "" {
			return false
		}
	}
	return true
}

var errMalformed = errors.New("it is not a valid URL: percent-encode any of @/?%& in a name or password")

// paths lists the files that pgx may take a password or a key from.
func (l location) paths() []string {
	paths := slices.Concat(l.query["passfile"], l.query["servicefile"], l.query["sslkey"],
		[]string{os.Getenv("PGPASSFILE"), os.Getenv("PGSERVICEFILE"), os.Getenv("PGSSLKEY")})
	if home, err := os.UserHomeDir(); err == nil {
		paths = append(paths, home+"/.pgpass", home+"/.pg_service.conf", home+"/.postgresql/postgresql.key")
	}
	// PGPASSFILE=/dev/null is a common way to have none.
	return slices.DeleteFunc(paths, func(path string) bool {
		info, err := os.Stat(path)
		return err != nil || !info.Mode().IsRegular()
	})
}

// WithoutPassword returns environ less the variables that hold a store's password.
func (s *Store) WithoutPassword(environ []string) []string {
	return slices.DeleteFunc(slices.Clone(environ), func(entry string) bool {
		name, value, _ := strings.Cut(entry, "=")
		if name == "POSTERN_STORE" {
			return IsURL(value) && locate(value, Host{}).password
		}
		return !s.isFile() && (name == "PGPASSWORD" || name == "PGSSLPASSWORD")
	})
}

// checkNotOwn keeps a file with the store's password from being bound as a credential.
func (s *Store) checkNotOwn(file string) error {
	info, err := os.Stat(file)
	if err == nil && slices.ContainsFunc(s.Paths(), func(path string) bool {
		own, err := os.Stat(path)
		return err == nil && os.SameFile(info, own)
	}) {
		return errors.New(file + " gives access to the store, and is never given to a run")
	}
	return nil
}

// pools maps a poolKey to its pool. A server names its store anew for each request, and
// would otherwise connect each time, and leave a sql.DB with its goroutine behind.
var pools sync.Map

// poolKey has the password, which may come from a file that changes.
type poolKey struct {
	address, identity, password string
	patience                    time.Duration
}

// pool has this process's connections to one store. It has none while that is idle.
type pool struct {
	db   *sql.DB
	idle *time.Timer
	// key tells this store's folders on the host from another's.
	key string
}

func (l location) open() (*pool, error) {
	if l.problem != nil {
		return nil, l.problem
	}
	config, err := pgx.ParseConfig(l.address)
	if invalid, ok := errors.AsType[*pgconn.ParseConfigError](err); ok && !strings.Contains(err.Error(), "as URL") {
		invalid.ConnString = l.name
		return nil, errors.New(invalid.Error())
	} else if err != nil {
		return nil, errMalformed // The cause may quote the password.
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, silenceTimeout)
	config.DialFunc = l.dial
	settings := config.RuntimeParams
	settings["application_name"], settings["client_encoding"] = cmp.Or(settings["application_name"], "postern"), "UTF8"

	identity := fmt.Sprintf("%q", []string{
		config.Host, fmt.Sprint(config.Port), config.Database, config.User, settings["search_path"], settings["options"],
	})
	key := poolKey{l.address, identity, config.Password, l.patience}
	shared, _ := pools.LoadOrStore(key, sync.OnceValue(func() *pool { return newPool(config, identity) }))
	return shared.(func() *pool)(), nil
}

func newPool(config *pgx.ConnConfig, identity string) *pool {
	digest := sha256.Sum256([]byte(identity))
	p := &pool{db: stdlib.OpenDB(*config), key: fmt.Sprintf("postgres-%x", digest[:8])}
	p.idle = time.AfterFunc(idleTimeout, func() {
		p.db.SetMaxIdleConns(0) // which closes them
		p.db.SetMaxIdleConns(1)
	})
	return p
}

func (l location) dial(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second}, Control: boundSilence}
	conn, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return timedConn{conn, l.patience}, nil
}

// timedConn closes a connection on which one read has waited for limit. It cannot use deadlines, which pgx sets and clears.
type timedConn struct {
	net.Conn
	limit time.Duration
}

func (c timedConn) Read(buffer []byte) (int, error) {
	defer time.AfterFunc(c.limit, func() { c.Close() }).Stop()
	return c.Conn.Read(buffer)
}

// boundSilence makes a partition an error, where TCP would try for a quarter of an hour.
func boundSilence(network, _ string, conn syscall.RawConn) (err error) {
	if network == "unix" {
		return nil
	}
	controlErr := conn.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(silenceTimeout.Milliseconds()))
	})
	return cmp.Or(controlErr, err)
}

// with lends a connection to work, and rolls back if that fails.
func (p *pool) with(ctx context.Context, work func(*sql.Conn) error) error {
	conn, err := p.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer p.idle.Reset(idleTimeout)
	defer conn.Close()
	if err = work(conn); err == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), silenceTimeout)
	defer cancel()
	if _, rollbackErr := conn.ExecContext(ctx, "ROLLBACK"); rollbackErr != nil {
		return fmt.Errorf("%w: %w", errDisconnected, err)
	}
	return err
}

func (p *postgres) cache() string {
	connections, err := p.connect()
	if err != nil { // Nothing can be read from such a store, so nothing is cached.
		return filepath.Join(p.host.Cache, "postgres")
	}
	return filepath.Join(p.host.Cache, connections.key)
}
