package layer

import (
	"errors"
	"fmt"
	"hash/maphash"
	"path"
	"strconv"
	"strings"
)

// The names that the OCI image specification reserves.
const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
	aufsPrefix     = ".wh..wh." // AUFS's own files, which old versions of Docker left in layers
)

var errReserved = errors.New("a folder's name cannot start with " + whiteoutPrefix)

// cleanPath returns a path in an archive as a path from the root, with no "..". The root is ".".
func cleanPath(name string) (string, error) {
	name = path.Clean(strings.TrimLeft(name, "/"))
	if name == ".." || strings.HasPrefix(name, "../") {
		return "", errors.New("the path leads out of the image")
	}
	return name, checkSize(name)
}

// checkSize holds a clean path to the limits.
func checkSize(name string) error {
	if strings.Count(name, "/") >= maxDepth {
		return fmt.Errorf("%w: a path is more than %d names deep", ErrTooLarge, maxDepth)
	}
	if len(name) > maxPath {
		return fmt.Errorf("%w: a path is longer than %d bytes", ErrTooLarge, maxPath)
	}
	return nil
}

// split returns the folder and the last name of a clean path.
func split(name string) (dir, base string) {
	if i := strings.LastIndexByte(name, '/'); i >= 0 {
		return name[:i], name[i+1:]
	}
	return ".", name
}

// hasPart reports whether any name in a clean path starts with prefix.
func hasPart(name, prefix string) bool {
	return strings.HasPrefix(name, prefix) || strings.Contains(name, "/"+prefix)
}

// quote makes a name from a layer safe to show, and short.
func quote(name string) string {
	const most = 200
	if len(name) > most {
		name = name[:most/2] + "..." + name[len(name)-most/2:]
	}
	return strconv.Quote(name)
}

// nameSet is a set of names in folders, which are given by their inodes. It keeps a hash of 8 bytes
// for each, so that long names cost no more. The seed is random, so a layer cannot aim at a collision.
type nameSet struct {
	seed   maphash.Seed
	hashes map[uint64]struct{}
}

func (s *nameSet) hash(inode uint64, name string) uint64 {
	type key struct {
		inode uint64
		name  string
	}
	return maphash.Comparable(s.seed, key{inode, name})
}

func (s *nameSet) add(inode uint64, name string) {
	if s.hashes == nil {
		s.seed, s.hashes = maphash.MakeSeed(), map[uint64]struct{}{}
	}
	s.hashes[s.hash(inode, name)] = struct{}{}
}

func (s *nameSet) has(inode uint64, name string) bool {
	if s.hashes == nil {
		return false
	}
	_, found := s.hashes[s.hash(inode, name)]
	return found
}
