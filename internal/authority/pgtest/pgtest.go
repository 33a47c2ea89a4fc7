// Package pgtest runs Debian's PostgreSQL server for tests and benchmarks.
package pgtest

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// Password is that of the role "postern", which owns each database and is no superuser.
const Password = "open-sesame-4711"

// Server is a server with a folder of its own.
type Server struct {
	Host, Port string

	enter         func(work func() error) error
	dir, programs string
	owner         *syscall.Credential // nil for the caller
	databases     atomic.Int32
	process       *os.Process // nil while it is stopped
	ended         chan struct{}
}

var shared struct {
	sync.Once
	server *Server
	err    error
}

// Shared returns this process's server on loopback, which the first call starts.
func Shared() (*Server, error) {
	shared.Do(func() { shared.server, shared.err = New("127.0.0.1") })
	return shared.server, shared.err
}

// CloseShared removes that server, if there is one. Call it at the end of TestMain.
func CloseShared() {
	if shared.server != nil {
		shared.server.Close()
	}
}

// New starts a server on a free port of host, which is one of the caller's addresses.
func New(host string) (*Server, error) {
	return NewIn(func(work func() error) error { return work() }, host)
}

// NewIn is New in another network namespace, in which enter calls work.
func NewIn(enter func(work func() error) error, host string) (*Server, error) {
	s := &Server{Host: host, enter: enter}
	for _, step := range []func() error{s.prepare, s.initialize, s.Start, s.addRole} {
		if err := step(); err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}

func (s *Server) prepare() error {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb") // the pattern is valid
	if len(found) == 0 {
		return errors.New("this test needs Debian's postgresql package")
	}
	s.programs = filepath.Dir(found[len(found)-1])
	err := s.enter(s.choosePort)
	if err != nil {
		return err
	}
	if s.dir, err = os.MkdirTemp("/tmp", "postern-pg-"); err != nil || os.Geteuid() != 0 {
		return err
	}
	// The server refuses to run as root.
	account, err := user.Lookup("postgres")
	if err != nil {
		return err
	}
	uid, _ := strconv.Atoi(account.Uid) // both are numbers on Linux
	gid, _ := strconv.Atoi(account.Gid)
	s.owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return os.Chown(s.dir, uid, gid)
}

func (s *Server) choosePort() error {
	listener, err := net.Listen("tcp", net.JoinHostPort(s.Host, "0"))
	if err != nil {
		return err
	}
	s.Port = strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	return listener.Close()
}

func (s *Server) initialize() error {
	if _, err := s.run("initdb", "--no-sync", "--no-locale", "--encoding=UTF8", "--username=postgres", "--auth=trust", "data"); err != nil {
		return err
	}
	const access = "local all all trust\nhost all all all scram-sha-256\n"
	const settings = "fsync = off\nfull_page_writes = off\ndynamic_shared_memory_type = mmap\n"
	return errors.Join(os.WriteFile(s.dir+"/data/pg_hba.conf", []byte(access), 0o600),
		os.WriteFile(s.dir+"/data/postgresql.conf", []byte(settings), 0o600))
}

func (s *Server) addRole() error {
	_, err := s.SQL("postgres", "CREATE ROLE postern LOGIN PASSWORD '"+Password+"'")
	return err
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.programs, program), args...)
	cmd.Dir, cmd.Env = s.dir, []string{"PGHOST=" + s.dir, "PGPORT=" + s.Port, "PGUSER=postgres"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.owner}
	return cmd
}

func (s *Server) run(program string, args ...string) (string, error) {
	out, err := s.command(program, args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", program, err, out)
	}
	return strings.TrimSpace(string(out)), nil
}

// Start starts a stopped server again, and waits until it takes connections.
func (s *Server) Start() error {
	log, err := os.Create(s.dir + "/log")
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := s.command("postgres", "-D", "data", "-h", s.Host, "-k", s.dir)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Pdeathsig = log, log, syscall.SIGQUIT
	if s.owner != nil {
		cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWIPC // so its shared memory ends with it, even if it is killed
	}
	started, ended := make(chan error, 2), make(chan struct{})
	go func() {
		defer close(ended)
		started <- s.enter(func() error {
			// The parent-death signal follows the thread that forked.
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			started <- cmd.Start()
			return cmd.Wait()
		})
	}()
	if err := <-started; err != nil {
		return err
	}
	s.process, s.ended = cmd.Process, ended
	for !strings.Contains(s.Log(), "ready to accept connections") {
		select {
		case <-ended:
			return fmt.Errorf("postgres ended:\n%s", s.Log())
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}

// Stop ends the server as a crash would: connections break, and Start recovers from the write-ahead log.
func (s *Server) Stop() {
	if s.process != nil {
		_ = s.process.Signal(syscall.SIGQUIT) // fails only if it has ended
		<-s.ended
		s.process = nil
	}
}

// Close stops the server and removes its files.
func (s *Server) Close() {
	s.Stop()
	os.RemoveAll(s.dir)
}

// Log returns what the server has logged since it last started.
func (s *Server) Log() string {
	text, _ := os.ReadFile(s.dir + "/log") // empty if it never started
	return string(text)
}

// SQL runs statements as the superuser, and returns a line for each row, with "|" between columns.
func (s *Server) SQL(database, statements string) (string, error) {
	return s.run("psql", "--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--dbname", database, "--command", statements)
}

// Database is one database of a server.
type Database struct {
	Server *Server
	Name   string
	// URL has the role and its password.
	URL string
}

// NewDatabase creates an empty database.
func (s *Server) NewDatabase() (Database, error) {
	name := fmt.Sprint("store", s.databases.Add(1))
	address := url.URL{Scheme: "postgres", User: url.UserPassword("postern", Password), Host: net.JoinHostPort(s.Host, s.Port),
		Path: name, RawQuery: "sslmode=disable"}
	_, err := s.SQL("postgres", "CREATE DATABASE "+name+" OWNER postern")
	return Database{s, name, address.String()}, err
}

// SQL is [Server.SQL] in this database.
func (d Database) SQL(statements string) (string, error) { return d.Server.SQL(d.Name, statements) }

// Fresh returns an empty database of the shared server.
func Fresh(t testing.TB) Database {
	t.Helper()
	server, err := Shared()
	if err != nil {
		t.Fatal(err)
	}
	database, err := server.NewDatabase()
	if err != nil {
		t.Fatal(err)
	}
	return database
}
