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

var errReserved = errors.New("a folder's name cannot start with " + whiteoutPrefix + " in a layer")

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

// pathSet is a set of clean paths. It keeps a hash of 8 bytes for each, so that long
// paths cost no more. The seed is random, so a layer cannot aim at a collision.
type pathSet struct {
	seed   maphash.Seed
	hashes map[uint64]struct{}
}

func newPathSet() pathSet { return pathSet{maphash.MakeSeed(), map[uint64]struct{}{}} }

func (s pathSet) add(name string) { s.hashes[maphash.String(s.seed, name)] = struct{}{} }

func (s pathSet) has(name string) bool {
	_, found := s.hashes[maphash.String(s.seed, name)]
	return found
}
