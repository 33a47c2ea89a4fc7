//go:build integration

package images

import (
	"archive/tar"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/integration/internal/oci"
)

// randomTree writes valid layers over a few names, so that entries often meet.
// It tracks the files only to choose entries. What they should unpack to is for umoci to say.
type randomTree struct {
	*rand.Rand
	top    string
	layers []oci.Layer
	nodes  map[string]randomNode // by paths with no links in them
}

type randomNode struct {
	kind   byte
	layer  int    // the last one with an entry here or below
	target string // of a symbolic link, from the root
}

var randomNames = []string{"n0", "n1", "n2", "caf\xe9 \n", strings.Repeat("long", 30)}

// randomImage has many independent trees, each in a folder of its own, since starting umoci takes longer than unpacking one.
func randomImage(random *rand.Rand, trees int) oci.Image {
	layers := make([]oci.Layer, 4)
	for i := range trees {
		r := randomTree{Rand: random, top: fmt.Sprint("tree", i), nodes: map[string]randomNode{}}
		for n := range layers {
			r.layers = append(r.layers, nil)
			if n == 0 {
				r.add(r.top, r.top, oci.Folder(""), "")
			}
			for range 12 {
				r.step()
			}
			layers[n] = append(layers[n], r.layers[n]...)
		}
	}
	return oci.Image{Layers: layers}
}

// pick returns the path of something of these kinds, or "".
func (r *randomTree) pick(kinds ...byte) string {
	found := slices.DeleteFunc(slices.Sorted(maps.Keys(r.nodes)), func(name string) bool { return !slices.Contains(kinds, r.nodes[name].kind) })
	if len(found) == 0 {
		return ""
	}
	return found[r.IntN(len(found))]
}

func (r *randomTree) name() string { return randomNames[r.IntN(len(randomNames))] }

func (r *randomTree) step() {
	dir := r.pick(tar.TypeDir)
	written := dir
	if link := r.pick(tar.TypeSymlink); r.IntN(3) == 0 && r.nodes[r.nodes[link].target].kind == tar.TypeDir {
		dir, written = r.nodes[link].target, link
	}
	name := r.name()
	if _, taken := r.nodes[dir+"/"+name]; !taken && r.IntN(4) == 0 {
		name += "/" + r.name() // in an implicit folder
	}
	actual, as := dir+"/"+name, written+"/"+name
	switch r.IntN(12) {
	case 0, 1, 2:
		r.add(actual, as, oci.File("", fmt.Sprint(r.Uint64())), "")
	case 3, 4, 5:
		r.add(actual, as, oci.Folder(""), "")
	case 6, 7:
		target := r.pick(tar.TypeDir, tar.TypeReg)
		text := "/" + target
		if r.IntN(2) == 0 {
			text = strings.Repeat("../", strings.Count(actual, "/")) + target
		}
		r.add(actual, as, oci.Symlink("", text), target)
	case 8:
		if target := r.pick(tar.TypeReg, tar.TypeFifo); target != "" && !below(target, actual) {
			r.add(actual, as, oci.Entry{Header: tar.Header{Typeflag: tar.TypeLink, Linkname: target}}, "")
		}
	case 9:
		r.add(actual, as, oci.Entry{Header: tar.Header{Typeflag: tar.TypeFifo}}, "")
	case 10:
		r.hide(actual, path.Dir(as)+"/.wh."+path.Base(as))
	case 11:
		r.hide(dir+"/", written+"/.wh..wh..opq")
	}
}

func below(name, dir string) bool {
	return strings.HasPrefix(name+"/", strings.TrimSuffix(dir, "/")+"/")
}

// add writes an entry whose name in the archive is as, and which ends up at actual.
func (r *randomTree) add(actual, as string, entry oci.Entry, target string) {
	last := len(r.layers) - 1
	entry.Name = []string{"", "./", "/"}[r.IntN(3)] + as
	entry.Mode = []int64{0, 0o400, 0o555, 0o644, 0o755, 0o1777, 0o2775, 0o4755}[r.IntN(8)]
	entry.ModTime, entry.Format = time.Unix(r.Int64N(1e9), 0), tar.FormatGNU
	if r.IntN(2) == 0 {
		entry.ModTime, entry.Format = entry.ModTime.Add(time.Duration(r.IntN(1e9))), tar.FormatPAX
	}
	r.layers[last] = append(r.layers[last], entry)
	kind := entry.Typeflag
	if kind == tar.TypeLink {
		kind = r.nodes[entry.Linkname].kind
	}
	if kind != tar.TypeDir {
		maps.DeleteFunc(r.nodes, func(name string, _ randomNode) bool { return below(name, actual) })
	}
	r.nodes[actual] = randomNode{kind, last, target}
	for dir := path.Dir(actual); dir != "."; dir = path.Dir(dir) {
		r.nodes[dir] = randomNode{kind: tar.TypeDir, layer: last}
	}
}

// hide writes a marker that hides a path, or with a final slash what is in it.
func (r *randomTree) hide(hidden, marker string) {
	last := len(r.layers) - 1
	r.layers[last] = append(r.layers[last], oci.File(marker, ""))
	maps.DeleteFunc(r.nodes, func(name string, n randomNode) bool {
		return below(name, hidden) && name+"/" != hidden && n.layer < last
	})
}
