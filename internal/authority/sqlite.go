package authority

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/driver"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sys/blocking"
	"github.com/postern/postern/internal/sys/flock"
)

// This file opens the store's file, locks it, and runs a transaction on it.

// access is what a transaction may do to the store.
type access int

const (
	reading access = iota
	writing
	// creating is writing, which also makes the store if there is none.
	creating
)

var (
	errNoStore = errors.New("it is missing or empty")
	// errOutdated makes a reader retry with the exclusive lock, which a migration needs.
	errOutdated = errors.New("the store needs migrating")
)

const storeRemedy = "name another with --store or POSTERN_STORE"

// sqliteMemory bounds SQLite's heap, of which only the part in use takes memory. The
// default is too small for the audit entry of the largest manifest.
const sqliteMemory = 1 << 30

func (s *Store) read(work func(tx) error) error {
	return s.orEmpty(context.Background(), reading, work)
}

// orEmpty is transact, but if there is no store it runs work on an empty one in memory.
func (s *Store) orEmpty(ctx context.Context, a access, work func(tx) error) error {
	err := s.transact(ctx, a, work)
	if errors.Is(err, errNoStore) {
		return tx{ctx: ctx, store: s, access: creating}.run("file::memory:?", work)
	}
	return err
}

// transact holds a flock throughout. Unlike SQLite's own locks, that one is
// waited for rather than polled, so contention never causes a timeout. It also
// covers the folder beside the store.
func (s *Store) transact(ctx context.Context, a access, work func(tx) error) error {
	err := s.attempt(ctx, a, work)
	if errors.Is(err, errOutdated) {
		err = s.attempt(ctx, writing, work)
	}
	if _, refused := errors.AsType[Refusal](err); err != nil && !refused {
		return fmt.Errorf("the store %s: %w", s.path, err)
	}
	return err
}

func (s *Store) attempt(ctx context.Context, a access, work func(tx) error) error {
	held, err := s.lock(ctx, a)
	if err != nil {
		return err
	}
	defer held.Release()
	found, err := stampOf(held.File)
	if err != nil {
		return err
	}
	if found.size == 0 && a != creating {
		return errNoStore
	}
	address := "file:" + (&url.URL{Path: s.path}).EscapedPath() + "?mode=rw&"
	if a != reading && found.isSQLite() {
		// The journal has pages of the store, so it gets the store's mode rather than the umask's.
		address += "modeof=" + strings.ReplaceAll(url.QueryEscape(s.path), "+", "%20") + "&"
	}
	return tx{ctx: ctx, store: s, access: a, file: held.File}.run(address, work)
}

func (s *Store) lock(ctx context.Context, a access) (flock.Lock, error) {
	flags, how := 0, unix.LOCK_EX
	if a == reading {
		how = unix.LOCK_SH
	}
	_, err := blocking.Call(ctx, s.stat, nil)
	if errors.Is(err, errNoStore) && a == creating {
		flags, err = os.O_CREATE, os.MkdirAll(filepath.Dir(s.path), 0o700)
	}
	if err != nil {
		return flock.Lock{}, err
	}
	return flock.OpenFair(ctx, s.path, flags|syscall.O_NONBLOCK, how)
}

// stat comes before any open, as opening a device or a FIFO can have effects of its own.
func (s *Store) stat() (os.FileInfo, error) {
	info, err := os.Stat(s.path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, errNoStore
	} else if err != nil {
		return nil, err
	}
	return info, checkRegular(info)
}

func checkRegular(info os.FileInfo) error {
	if !info.Mode().IsRegular() {
		return errors.New("it is not a regular file: " + storeRemedy)
	}
	return nil
}

// run connects to an address that ends in "?" or "&", and commits if work succeeds.
func (t tx) run(address string, work func(tx) error) error {
	// The timeout is for other programs, such as a backup, which know only SQLite's locks.
	// A commit is the journal's removal, which only "extra" makes survive a power cut.
	const options = "_pragma=busy_timeout(60000)&_pragma=foreign_keys(1)&_pragma=secure_delete(1)&_pragma=synchronous(extra)"
	db, err := driver.Open(address + options)
	if err != nil {
		return err
	}
	defer db.Close() // which rolls back what is not committed
	if t.conn, err = db.Conn(sqlite3.WithMaxMemory(t.ctx, sqliteMemory)); err != nil {
		return err
	}
	defer t.conn.Close()
	begin := "BEGIN IMMEDIATE"
	if t.access == reading {
		begin = "BEGIN"
	}
	if err := t.exec(begin); err != nil {
		return err
	}
	if err := t.migrate(); err != nil {
		return err
	}
	if err := work(t); err != nil {
		return err
	}
	return t.exec("COMMIT")
}

// insertContent inserts a row whose last column, "content", is size bytes from data.
// They are copied piece by piece: as an argument, SQLite would hold all of them twice.
func (t tx) insertContent(table string, size int64, data io.Reader, columns ...any) error {
	query := "INSERT INTO " + table + " VALUES (" + strings.Repeat("?, ", len(columns)) + "zeroblob(?))"
	inserted, err := t.conn.ExecContext(t.ctx, query, append(columns, size)...)
	if err != nil {
		return err
	}
	row, _ := inserted.LastInsertId() // SQLite always has it
	return t.withContent(table, row, true, func(content *sqlite3.Blob) error {
		_, err := io.CopyN(content, data, size)
		return err
	})
}

// readContent gives read the column "content" of the row with that rowid.
func (t tx) readContent(table string, row int64, read func(size int64, data io.Reader) error) error {
	return t.withContent(table, row, false, func(content *sqlite3.Blob) error { return read(content.Size(), content) })
}

func (t tx) withContent(table string, row int64, write bool, use func(*sqlite3.Blob) error) error {
	return t.conn.Raw(func(conn any) error {
		content, err := conn.(driver.Conn).Raw().OpenBlob("main", table, "content", row, write)
		if err != nil {
			return err
		}
		err = use(content)
		return cmp.Or(err, content.Close())
	})
}
