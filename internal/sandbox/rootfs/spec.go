package rootfs

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"

	"github.com/postern/postern/fs"
)

// Spec is a root file system to build.
type Spec struct {
	// Dir is the folder to mount it on.
	Dir   string
	Steps []fs.Step
	// Lower, if set, is the host's folder that the root is an overlay of. Its path in Trees is "/".
	// NewFiles then replace what is there, and Pins are folders that cannot be renamed.
	Lower string
	Pins  []string
	// Trees has, by path, the descriptors of sources that were cloned already.
	Trees map[string]int
	// Files cover files of the host, read-only.
	Files map[string][]byte
	// NewFiles are created. The caller makes sure that none is in a folder of the host.
	NewFiles map[string][]byte
	// Listable has the paths of Hidden folders that are there to hold NewFiles.
	Listable []string
	// UserNamespace is set if the builder is not the host's root. NestedNamespaces
	// is set if the command may create mount namespaces.
	UserNamespace, NestedNamespaces bool
	// UID and GID are the command's.
	UID, GID int
	// Size bounds the scratch folders together.
	Size int64
}

// plainSpec has the default JSON form.
type plainSpec Spec

// wireSpec has the files' sizes in place of their contents, for which JSON is too slow.
type wireSpec struct {
	plainSpec
	Files, NewFiles map[string]int
}

// MarshalJSON quotes each path, as a JSON string cannot hold bytes that are not UTF-8. It leaves out [Spec.Contents].
func (s Spec) MarshalJSON() ([]byte, error) {
	s = s.mapPaths(strconv.Quote)
	size := func(data []byte) int { return len(data) }
	return json.Marshal(wireSpec{plainSpec(s), mapValues(s.Files, size), mapValues(s.NewFiles, size)})
}

// UnmarshalJSON makes room for [Spec.Contents], which the caller fills.
func (s *Spec) UnmarshalJSON(data []byte) error {
	var wire wireSpec
	err := json.Unmarshal(data, &wire)
	room := func(size int) []byte { return make([]byte, size) }
	*s = Spec(wire.plainSpec)
	s.Files, s.NewFiles = mapValues(wire.Files, room), mapValues(wire.NewFiles, room)
	*s = s.mapPaths(func(quoted string) string {
		name, quoteErr := strconv.Unquote(quoted)
		err = cmp.Or(err, quoteErr)
		return name
	})
	return err
}

// Contents returns the data of Files and NewFiles, in the order of their names.
func (s Spec) Contents() (all [][]byte) {
	for _, files := range []map[string][]byte{s.Files, s.NewFiles} {
		for _, name := range slices.Sorted(maps.Keys(files)) {
			all = append(all, files[name])
		}
	}
	return all
}

func (s Spec) mapPaths(change func(string) string) Spec {
	s.Dir, s.Steps = change(s.Dir), slices.Clone(s.Steps)
	for n, step := range s.Steps {
		s.Steps[n].Path, s.Steps[n].Source = change(step.Path), change(step.Source)
	}
	s.Lower, s.Listable, s.Pins = change(s.Lower), slices.Clone(s.Listable), slices.Clone(s.Pins)
	for _, names := range [][]string{s.Listable, s.Pins} {
		for n, name := range names {
			names[n] = change(name)
		}
	}
	s.Trees, s.Files, s.NewFiles = mapKeys(s.Trees, change), mapKeys(s.Files, change), mapKeys(s.NewFiles, change)
	return s
}

func mapKeys[V any](m map[string]V, change func(string) string) map[string]V {
	changed := make(map[string]V, len(m))
	for key, value := range m {
		changed[change(key)] = value
	}
	return changed
}

func mapValues[From, To any](m map[string]From, change func(From) To) map[string]To {
	changed := make(map[string]To, len(m))
	for key, value := range m {
		changed[key] = change(value)
	}
	return changed
}
