package image

import (
	"crypto/sha256"
	"fmt"
	"runtime"
	"strings"
	"time"

	"github.com/postern/postern/internal/text/reference"
)

// name records that one user got a digest under a reference. Under sudo many users
// share a cache, and only such a record lets one of them use an image.
type name struct {
	UID       int    `json:"uid"`
	Reference string `json:"reference"`
	Digest    string `json:"digest"`
	// Architecture matters where hosts share a home folder: an index has one digest for all.
	Architecture string `json:"architecture"`
	// Stamp tells whether a local image has changed.
	Stamp  string    `json:"stamp,omitempty"`
	Pulled time.Time `json:"pulled"`
}

func newName(uid int, ref reference.Reference) name {
	return name{UID: uid, Reference: ref.String(), Architecture: runtime.GOARCH}
}

func (n name) key() string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%d %s %s", n.UID, n.Architecture, n.Reference)))
}

func (n name) file() string { return "names/" + n.key() }

// id is the name of the image's folder.
func (n name) id() string { return strings.Replace(n.Digest, ":", "-", 1) + "-" + n.Architecture }

// pinned returns the record for NAME@DIGEST.
func (n name) pinned() name {
	ref, _ := reference.Parse(n.Reference) // readName has checked it
	n.Reference, n.Stamp = ref.WithDigest(n.Digest).String(), ""
	return n
}

// unfinished ends the name of a record that is being written.
const unfinished = ".new"

func (f *folder) readName(key string) (n name, _ error) {
	if err := f.readJSON("names/"+key, &n); err != nil {
		return name{}, err
	}
	if _, err := reference.Parse(n.Reference); err != nil || reference.CheckDigest(n.Digest) != nil || n.key() != key {
		return name{}, errDamaged
	}
	return n, nil
}

// writeName needs the lock naming(n.key()).
func (f *folder) writeName(n name) error {
	err := f.writeJSON(n.file()+unfinished, n)
	if err == nil {
		err = f.move(n.file()+unfinished, n.file())
	}
	if err != nil {
		_ = f.Remove(n.file() + unfinished) // or else the next prune does
	}
	return err
}

// names returns the records of all users.
func (f *folder) names() (all []name, _ error) {
	keys, err := f.list("names")
	for _, key := range keys {
		if n, err := f.readName(key); err == nil {
			all = append(all, n)
		} else if !isAbsent(err) {
			return nil, err
		}
	}
	return all, err
}

// findName returns the record for wanted. A reference by digest also finds what was pulled by a tag.
func (f *folder) findName(wanted name) (name, error) {
	n, absent := f.readName(wanted.key())
	if !isAbsent(absent) || !strings.Contains(wanted.Reference, "@") {
		return n, absent
	}
	all, err := f.names()
	if err != nil {
		return name{}, err
	}
	for _, n := range all {
		if n.pinned().key() == wanted.key() {
			return n, nil
		}
	}
	return name{}, absent
}
