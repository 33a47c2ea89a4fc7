// Package changes lists what a command changed in an overlay, keeps that in a
// folder, and later shows it as a patch or applies it to the host.
//
// All of it works with the calling thread's access to files and follows no link.
// A kept folder is not trusted. docs/overlays.md describes its format.
package changes

import (
	"strconv"

	"golang.org/x/sys/unix"
)

// Kind is the type of a file.
type Kind string

// The kinds of file.
const (
	File   Kind = "file"
	Folder Kind = "folder"
	Link   Kind = "link"
	FIFO   Kind = "fifo"
	Other  Kind = "other" // a socket or a device, which can be deleted but is never made
)

// Name is a path or a link's target. It can hold any bytes, so its JSON has the escapes of a Go string.
type Name string

// MarshalText implements [encoding.TextMarshaler].
func (n Name) MarshalText() ([]byte, error) {
	quoted := strconv.Quote(string(n))
	return []byte(quoted[1 : len(quoted)-1]), nil
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (n *Name) UnmarshalText(text []byte) error {
	plain, err := strconv.Unquote(`"` + string(text) + `"`)
	*n = Name(plain)
	return err
}

// Change is one path of the host that the command left otherwise than it is there.
// Everything in an added or deleted folder has a Change of its own.
type Change struct {
	Path Name `json:"path"`
	// Old is nil for a path that was added, and New for one that was deleted.
	Old *Old `json:"old,omitempty"`
	New *New `json:"new,omitempty"`
	// Conflict says that the host changed the path during the run.
	Conflict bool `json:"conflict,omitempty"`
}

// Old identifies one version of a file on the host. Its times are in nanoseconds since 1970.
type Old struct {
	Kind  Kind   `json:"kind"`
	Mode  uint32 `json:"mode"`
	Inode uint64 `json:"inode"`
	Size  int64  `json:"size"`
	Mtime int64  `json:"mtime"`
	Ctime int64  `json:"ctime"`

	uid, gid int
}

// New is what the command left.
type New struct {
	Kind   Kind   `json:"kind"`
	Mode   uint32 `json:"mode"`
	Target Name   `json:"target,omitempty"`
	// Offset and Size locate a file's bytes in the kept content, and SHA256 is their digest.
	Offset int64  `json:"offset,omitempty"`
	Size   int64  `json:"size,omitempty"`
	SHA256 string `json:"sha256,omitempty"`
}

// Verb is "added", "modified" or "deleted".
func (c Change) Verb() string {
	switch {
	case c.Old == nil:
		return "added"
	case c.New == nil:
		return "deleted"
	}
	return "modified"
}

func (c Change) path() string { return string(c.Path) }

// onlyMode reports whether a folder stays, with another mode.
func (c Change) onlyMode() bool { return c.Old.is(Folder) && c.New.is(Folder) }

func (o *Old) is(kind Kind) bool { return o != nil && o.Kind == kind }
func (n *New) is(kind Kind) bool { return n != nil && n.Kind == kind }

// modeBits are the bits of a mode that are kept. Setuid and setgid are not among them.
const modeBits = 0o777 | unix.S_ISVTX

// maxPath leaves room below PATH_MAX for a temporary name.
const maxPath = 4000
