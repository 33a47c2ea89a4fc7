// Package registry keeps track of one user's runs, in a runtime folder:
//
//	runs/ID/           a live run, whose runner holds a flock on the folder
//	runs/ID/control    its control socket
//	runs/ID/cgroups    the cgroups that it is about to create
//	ended/TIME-ID      the result of an ended run
//
// The lock, never a process id, says whether a run is alive. Whoever finds a
// folder unlocked removes what its runner left.
package registry

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sandbox/cgroup"
	"github.com/postern/postern/internal/sys/flock"
	"github.com/postern/postern/policy"
)

// ErrInUse is returned for the id of a run that is still alive.
var ErrInUse = errors.New("a live run has that name")

// Registry is one user's runtime folder.
type Registry struct {
	Dir string
	// netns is where ip-netns(8) looks. Only root has one.
	netns string
}

// Open returns this user's registry, which it creates if it has to.
func Open() (*Registry, error) {
	dir, netns := "/tmp/postern-"+strconv.Itoa(os.Geteuid()), ""
	if base := os.Getenv("XDG_RUNTIME_DIR"); os.Geteuid() == 0 {
		dir, netns = "/run/postern", "/run/netns"
	} else if filepath.IsAbs(base) && ownFolder(base) && utf8.ValidString(base) { // libcontainer keeps the path in JSON.
		dir = filepath.Join(base, "postern-runtime")
	}
	r, err := OpenAt(dir, netns)
	if err != nil {
		return nil, policy.Problem{
			Code: code.HostUnsupported, Message: err.Error(),
			Hint: "postern needs a writable runtime folder with free space: /run for root, else $XDG_RUNTIME_DIR or /tmp",
		}
	}
	return r, nil
}

// OpenAt returns the registry in dir. It links namespaces in netns, unless that is empty.
func OpenAt(dir, netns string) (*Registry, error) {
	r := &Registry{Dir: dir, netns: netns}
	for _, folder := range []string{dir, r.Runs(), r.ended()} {
		if err := makeFolder(folder); err != nil && !errors.Is(err, os.ErrExist) {
			return nil, err
		}
		if !ownFolder(folder) {
			return nil, fmt.Errorf("%s is not a folder that only this user can change", folder)
		}
	}
	return r, nil
}

// makeFolder gives other users execute permission, whatever the umask: the stage
// of a root caller's run mounts its root in here, under another id. Files are private.
func makeFolder(name string) error {
	if err := os.Mkdir(name, 0o711); err != nil {
		return err
	}
	return os.Chmod(name, 0o711)
}

func ownFolder(name string) bool {
	var stat unix.Stat_t
	return unix.Lstat(name, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR &&
		int(stat.Uid) == os.Geteuid() && stat.Mode&0o022 == 0
}

// Runs is the folder that holds the live runs' folders.
func (r *Registry) Runs() string { return filepath.Join(r.Dir, "runs") }

// NewID returns a random id.
func NewID() string { return strings.ToLower(rand.Text()[:10]) }

// NewUnlistedID returns a random id for an entry that is no run. Live leaves it out.
func NewUnlistedID() string { return "_" + NewID() }

// ValidID reports whether id can name a run.
func ValidID(id string) bool {
	for n, c := range id {
		alphanumeric := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
		if !alphanumeric && (n == 0 || !strings.ContainsRune("-_.", c)) {
			return false
		}
	}
	return id != "" && len(id) <= 64
}

// Entry is a live run's place in the registry.
type Entry struct {
	Dir      string
	id       string
	registry *Registry
	lock     flock.Lock

	// A start that was given up can go on after Release, when the id may be another run's.
	mu       sync.Mutex
	released bool
}

// add makes something that Release will remove.
func (e *Entry) add(create func() error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.released {
		return errors.New("the run has ended")
	}
	return create()
}

// Claim reserves id until Release, or until this process dies.
func (r *Registry) Claim(id string) (*Entry, error) {
	all, err := flock.Open(r.Runs(), 0, unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer all.Release()
	e := &Entry{Dir: filepath.Join(r.Runs(), id), id: id, registry: r}
	err = makeFolder(e.Dir)
	if errors.Is(err, os.ErrExist) {
		if r.Alive(id) {
			return nil, ErrInUse
		}
		if err = r.remove(id); err == nil {
			err = makeFolder(e.Dir)
		}
	}
	if err == nil {
		e.lock, err = flock.Open(e.Dir, 0, unix.LOCK_EX)
	}
	if err != nil {
		return nil, err
	}
	return e, nil
}

// Folder returns Dir, open. It stays valid until Release.
func (e *Entry) Folder() *os.File { return e.lock.File }

// NoteCgroups records folders for removal. It is called before they are made,
// so that there is no moment at which a kill would lose them.
func (e *Entry) NoteCgroups(dirs []string) error {
	if len(dirs) == 0 {
		return nil
	}
	return e.add(func() error {
		return os.WriteFile(filepath.Join(e.Dir, "cgroups"), []byte(strings.Join(dirs, "\n")+"\n"), 0o600)
	})
}

// LinkNamespace lets root's `ip netns exec postern-ID` enter the namespace at
// target. A link, unlike the usual mount, does not keep the namespace alive.
func (e *Entry) LinkNamespace(target string) error {
	if e.registry.netns == "" {
		return nil
	}
	if err := os.MkdirAll(e.registry.netns, 0o755); err != nil {
		return err
	}
	return e.add(func() error { return os.Symlink(target, e.registry.namespaceLink(e.id)) })
}

func (r *Registry) namespaceLink(id string) string { return filepath.Join(r.netns, "postern-"+id) }

// Release removes the entry and all that it records. What cannot be removed now
// is left for a later Sweep.
func (e *Entry) Release() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.released = true
	defer e.lock.Release()
	return e.registry.remove(e.id)
}

// Sweep removes what killed runs have left.
func (r *Registry) Sweep() {
	for _, id := range names(r.Runs()) {
		if r.Alive(id) {
			continue
		}
		// A claim holds this lock from its mkdir until it has its own.
		all, err := flock.Open(r.Runs(), 0, unix.LOCK_EX)
		if err != nil {
			return
		}
		if !r.Alive(id) {
			_ = r.remove(id) // the next sweep tries again
		}
		all.Release()
	}
}

// Live returns the ids of the live runs.
func (r *Registry) Live() []string {
	var ids []string
	for _, id := range names(r.Runs()) {
		if ValidID(id) && r.Alive(id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// Alive reports whether a run holds that id.
func (r *Registry) Alive(id string) bool { return flock.Held(r.Runs() + "/" + id) }

// remove deletes the run's folder last, as that records what else there is to delete.
func (r *Registry) remove(id string) error {
	dir := filepath.Join(r.Runs(), id)
	if r.netns != "" {
		_, err := os.Readlink(r.namespaceLink(id))
		if err == nil {
			err = os.Remove(r.namespaceLink(id))
		}
		// Anything but a link there is someone else's namespace.
		if err != nil && !errors.Is(err, os.ErrNotExist) && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOTDIR) {
			return err
		}
	}
	noted, err := os.ReadFile(filepath.Join(dir, "cgroups"))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	lines := strings.Split(string(noted), "\n")
	if err := cgroup.Remove(lines[:len(lines)-1]); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

func names(dir string) []string {
	file, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer file.Close()
	all, _ := file.Readdirnames(-1)
	return all
}

// AwaitEnd returns when the run has ended and cleaned up.
func (r *Registry) AwaitEnd(id string) {
	if file, err := flock.Open(filepath.Join(r.Runs(), id), 0, unix.LOCK_SH); err == nil {
		file.Release()
	}
}
