package authority

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/driver"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sys/blocking"
	"github.com/postern/postern/internal/sys/flock"
)

// This file opens the store's file, locks it, and runs a transaction on it.

// sqlite is the backend for one host.
type sqlite struct{ path string }

// paths lists all that belongs to the store, whether or not it exists. Nothing
// does if its path names something that cannot be a store, such as a device.
func (f sqlite) paths() []string {
	if info, err := os.Stat(f.path); err == nil && checkRegular(info) != nil {
		return nil
	}
	file := f.resolved()
	return []string{f.path, file + "-journal", file + "-wal", file + "-shm", file + ".d"}
}

func (f sqlite) resolved() string {
	if path, err := filepath.EvalSymlinks(f.path); err == nil {
		return path
	}
	return f.path
}

func (f sqlite) cache() string { return f.resolved() + ".d" }

func (sqlite) now(tx) (time.Time, error) { return time.Now(), nil }

// sqliteMemory bounds SQLite's heap, of which only the part in use takes memory. The audit
// entry of the largest manifest needs over half of the default, which leaves too little margin.
const sqliteMemory = 1 << 30

// transact holds a flock throughout. Unlike SQLite's own locks, that one is
// waited for rather than polled, so contention never causes a timeout. It also
// covers the folder beside the store.
func (f sqlite) transact(t tx, work func(tx) error) error {
	if t.access == starting { // A start writes only beside the store.
		t.access = reading
	}
	ctx, a := t.ctx, t.access
	held, err := f.lock(ctx, a)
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
	address := "file:" + (&url.URL{Path: f.path}).EscapedPath() + "?mode=rw&"
	if a != reading && found.isSQLite() {
		// The journal has pages of the store, so it gets the store's mode rather than the umask's.
		address += "modeof=" + strings.ReplaceAll(url.QueryEscape(f.path), "+", "%20") + "&"
	}
	t.file = held.File
	return t.run(address, work)
}

func (f sqlite) lock(ctx context.Context, a access) (flock.Lock, error) {
	flags, how := 0, unix.LOCK_EX
	if a == reading {
		how = unix.LOCK_SH
	}
	_, err := blocking.Call(ctx, f.stat, nil)
	if errors.Is(err, errNoStore) && a == creating {
		flags, err = os.O_CREATE, os.MkdirAll(filepath.Dir(f.path), 0o700)
	}
	if err != nil {
		return flock.Lock{}, err
	}
	return flock.OpenFair(ctx, f.path, flags|syscall.O_NONBLOCK, how)
}

// stat comes before any open, as opening a device or a FIFO can have effects of its own.
func (f sqlite) stat() (os.FileInfo, error) {
	info, err := os.Stat(f.path)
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
	t.db = sqlite{t.store.path}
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

// putState copies data piece by piece: as an argument, SQLite would hold all of it twice.
func (sqlite) putState(t tx, id string, data []byte) error {
	if err := t.exec("DELETE FROM states WHERE installation = $1", id); err != nil {
		return err
	}
	if err := t.exec("INSERT INTO states (installation, content) VALUES ($1, zeroblob($2))", id, len(data)); err != nil {
		return err
	}
	return t.withState(id, true, func(content *sqlite3.Blob) error {
		_, err := io.CopyN(content, bytes.NewReader(data), int64(len(data)))
		return err
	})
}

func (sqlite) state(t tx, id string) (state []byte, err error) {
	err = t.withState(id, false, func(content *sqlite3.Blob) error {
		kept := bytes.NewBuffer(make([]byte, 0, content.Size()))
		_, err := io.Copy(kept, content)
		state = kept.Bytes()
		return err
	})
	return state, err
}

func (t tx) withState(id string, write bool, use func(*sqlite3.Blob) error) error {
	var row int64
	if err := t.row("SELECT rowid FROM states WHERE installation = $1", id).Scan(&row); err != nil {
		return err
	}
	return t.conn.Raw(func(conn any) error {
		content, err := conn.(driver.Conn).Raw().OpenBlob("main", "states", "content", row, write)
		if err != nil {
			return err
		}
		err = use(content)
		return cmp.Or(err, content.Close())
	})
}
