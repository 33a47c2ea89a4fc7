package changes

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/text/pathname"
)

// The files in a kept folder, and the version of their format.
const (
	indexFile   = "changes.json"
	contentFile = "content"
	journalFile = "journal.json"
	version     = 1
)

// maxJSON bounds the memory that a kept folder can make its reader use.
const maxJSON = 1 << 30

type index struct {
	Version  int      `json:"version"`
	Overlays []root   `json:"overlays,omitempty"`
	Changes  []Change `json:"changes"`
	Missing  int      `json:"missing,omitempty"`
}

// root is the host's folder for an overlay that has changes.
type root struct {
	Path  Name   `json:"path"`
	Inode uint64 `json:"inode"`
}

// Kept is a kept folder, open and locked.
type Kept struct {
	index
	journal      journal
	dir, content *os.File
	uid          int
	lostOwners   []LostOwner
}

// Open reads a kept folder for the user uid. It refuses one that another user
// than that or root wrote, since its index says which files to write.
func Open(name string, uid int, toApply bool) (*Kept, error) {
	lock := unix.LOCK_SH
	if toApply {
		lock = unix.LOCK_EX
	}
	dir, err := lockFolder(name, lock)
	if err != nil {
		return nil, err
	}
	k := &Kept{dir: dir, uid: uid}
	if err := k.load(); err != nil {
		k.Close()
		return nil, err
	}
	return k, nil
}

// Close unlocks the folder.
func (k *Kept) Close() {
	k.content.Close()
	k.dir.Close()
}

func (k *Kept) load() (err error) {
	if err := k.readJSON(indexFile, &k.index); errors.Is(err, os.ErrNotExist) {
		return errors.New("it has no " + indexFile + ", so no run has finished keeping its changes there")
	} else if err != nil {
		return err
	}
	if k.Version != version {
		return fmt.Errorf("its format has version %d, and this postern reads version %d", k.Version, version)
	}
	var size int64
	if k.content, err = treeOf(k.dir).read(contentFile); err == nil {
		size, err = k.content.Seek(0, io.SeekEnd)
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if err := k.readJSON(journalFile, &k.journal); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	slices.SortFunc(k.Changes, func(a, b Change) int { return cmp.Compare(a.Path, b.Path) })
	return cmp.Or(k.check(size), k.journal.check(k.index))
}

func (k *Kept) readJSON(name string, value any) error {
	file, err := treeOf(k.dir).read(name)
	if err != nil {
		return err
	}
	defer file.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return err
	}
	if stat.Uid != 0 && int(stat.Uid) != k.uid {
		return fmt.Errorf("its %s belongs to user %d, who alone can use it", name, stat.Uid)
	}
	if err := json.NewDecoder(io.LimitReader(file, maxJSON)).Decode(value); err != nil {
		return fmt.Errorf("its %s is damaged: %w", name, err)
	}
	return nil
}

// check refuses an index that no listing of separate overlays could have given.
func (x index) check(contentSize int64) error {
	byPath := make(map[string]Change, len(x.Changes))
	for _, c := range x.Changes {
		if _, twice := byPath[c.path()]; twice {
			return fmt.Errorf("%s was changed in two overlays", c.Path)
		}
		byPath[c.path()] = c
	}
	for _, c := range x.Changes {
		fits := x.covers(c.path()) && c.wellFormed(contentSize)
		if parent, changed := byPath[path.Dir(c.path())]; changed {
			fits = fits && (c.Old == nil || parent.Old.is(Folder)) && (c.New == nil || parent.New.is(Folder))
		}
		// An overlay's own folder can only get another mode.
		if !fits || !c.onlyMode() && !x.covers(path.Dir(c.path())) {
			return fmt.Errorf("the entry for %s is not valid", c.Path)
		}
	}
	return nil
}

// covers reports whether name is a plain absolute path in one of the overlays.
func (x index) covers(name string) bool {
	return path.IsAbs(name) && path.Clean(name) == name && len(name) <= maxPath && !strings.Contains(name, "\x00") &&
		slices.ContainsFunc(x.Overlays, func(r root) bool { return r.Path != "" && pathname.Within(name, string(r.Path)) })
}

func (c Change) wellFormed(contentSize int64) bool {
	n := c.New
	if n == nil {
		return c.Old != nil
	}
	return slices.Contains([]Kind{File, Folder, Link, FIFO}, n.Kind) && n.Mode&^modeBits == 0 &&
		n.Offset >= 0 && n.Size >= 0 && n.Size <= contentSize && n.Offset <= contentSize-n.Size
}

// copyContent writes a kept file's bytes, and fails if they are not those that were kept.
func (k *Kept) copyContent(to io.Writer, c Change) error {
	digest := sha256.New()
	if _, err := io.Copy(io.MultiWriter(to, digest), io.NewSectionReader(k.content, c.New.Offset, c.New.Size)); err != nil {
		return err
	}
	if hex.EncodeToString(digest.Sum(nil)) != c.New.SHA256 {
		return fmt.Errorf("the kept content of %s is damaged", c.Path)
	}
	return nil
}
