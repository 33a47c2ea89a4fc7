package authority

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sys/flock"
)

// board is the folder in which one host's runs of a store on PostgreSQL exchange files:
//
//	marks/TOKEN     a lease's terms, locked while its run is alive. Its time is the lease's end, since boot
//	updates/TOKEN   the run's installation, from the keeper
//	acks/TOKEN      what the run made of it, for the keeper
//	turns/ID        locked by the first call in the queue for an installation's state
//	keeper          the token of the keeper, who touches it to show that it is at work
//
// No lock is waited for, apart from a turn, so a suspended run holds up no other.
type board string

func (p *postgres) board() (board, error) {
	connections, err := p.connect()
	if err != nil {
		return "", err
	}
	dir, err := p.host.Runtime()
	// The runs of a postern that knows another version of the store have a keeper of their own.
	return board(filepath.Join(dir, fmt.Sprintf("%s-%d", connections.key, currentVersion))), err
}

// boardIfAny is for commands that start no run, and so need no runtime folder. Without one, no run is local.
func (p *postgres) boardIfAny() board {
	if b, err := p.board(); err == nil {
		return b
	}
	return board(os.DevNull)
}

func (b board) path(kind, name string) string { return filepath.Join(string(b), kind, name) }

// names leaves out files that are still being written.
func (b board) names(kind string) []string {
	names := []string{}
	files, _ := os.ReadDir(b.path(kind, "")) // there is no folder before the first file
	for _, file := range files {
		if !strings.HasPrefix(file.Name(), "+") {
			names = append(names, file.Name())
		}
	}
	return names
}

// isDead is true if the lease's run was on this host, and has ended.
func (b board) isDead(token string) bool {
	return !flock.Held(b.path("marks", token)) && b.has("marks", token)
}

func (b board) has(kind, token string) bool {
	return unix.Access(b.path(kind, token), unix.F_OK) == nil
}

// sinceBoot is a clock that all processes share, that nobody sets, and that goes on while the host sleeps.
func sinceBoot() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // every kernel that postern runs on has it
	return time.Duration(now.Nano())
}

func setEnd(mark string, end time.Duration) error {
	return os.Chtimes(mark, time.Time{}, time.Unix(0, int64(end)))
}

func (b board) hasExpired(token string) bool {
	info, err := os.Stat(b.path("marks", token))
	return err != nil || time.Duration(info.ModTime().UnixNano()) <= sinceBoot()
}

func (b board) remove(tokens ...string) {
	for _, token := range tokens {
		for _, kind := range []string{"marks", "updates", "acks"} {
			os.Remove(b.path(kind, token))
		}
	}
}

// dropOrphans removes the updates that were posted just as their runs ended.
func (b board) dropOrphans() {
	for _, token := range b.names("updates") {
		if !b.has("marks", token) {
			os.Remove(b.path("updates", token))
		}
	}
}

// post gives value to each token, in place of one that was not collected. They share one file.
func (b board) post(kind string, value any, tokens ...string) error {
	data, err := json.Marshal(value)
	draft := b.path(kind, "+"+rand.Text())
	if err := cmp.Or(err, os.MkdirAll(filepath.Dir(draft), 0o700)); err != nil {
		return err
	}
	defer os.Remove(draft)
	err = os.WriteFile(draft, data, 0o600)
	for _, token := range tokens {
		if err == nil {
			err = errors.Join(os.Link(draft, draft+"+"), os.Rename(draft+"+", b.path(kind, token)))
		}
	}
	return err
}

// collect renames the file first, so as not to remove a newer one unread.
func (b board) collect(kind, token string, value any) error {
	taken := b.path(kind, "+"+token)
	if err := os.Rename(b.path(kind, token), taken); err != nil {
		return err
	}
	defer os.Remove(taken)
	data, err := os.ReadFile(taken)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, value)
}

// keeperTimeout is how long a keeper may fail to show that it is at work before another run takes over.
const keeperTimeout = 3 * keepInterval

func (b board) hasNoKeeper() bool {
	info, err := os.Stat(b.path("keeper", ""))
	return err != nil || time.Since(info.ModTime()).Abs() > keeperTimeout
}

// stand makes token the keeper, unless another stands after it.
func (b board) stand(token string) error {
	return os.WriteFile(b.path("keeper", ""), []byte(token), 0o600)
}

func (b board) isKeeper(token string) bool {
	keeper, _ := os.ReadFile(b.path("keeper", ""))
	return string(keeper) == token
}

// stay reports whether token is still the keeper, and if so shows that it is at work.
func (b board) stay(token string) bool {
	return b.isKeeper(token) && os.Chtimes(b.path("keeper", ""), time.Time{}, time.Now()) == nil
}

func (b board) resign(token string) {
	if b.isKeeper(token) {
		os.Remove(b.path("keeper", ""))
	}
}
