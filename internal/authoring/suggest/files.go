package suggest

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/internal/authoring/policyfile"
	"github.com/postern/postern/internal/text/pathname"
	"github.com/postern/postern/internal/text/printable"
	"github.com/postern/postern/policy"
)

// Host answers questions about the host's paths, with the caller's access.
type Host interface {
	IsFolder(name string) bool
	// Toolchain returns the name for "with" that shows this path, or "".
	Toolchain(name string) string
	// HoldsCredentials reports whether credentials are usually kept at, in or below this path.
	HoldsCredentials(name string) bool
	// RunsCode reports whether what is written there runs later, outside the sandbox.
	RunsCode(name string) bool
	// List returns the paths in a folder.
	List(folder string) []string
}

// FileGrant is what a suggestion adds to a field of "filesystem", or to "with".
type FileGrant struct {
	Field string `json:"field"`
	Value string `json:"value"`

	path    policy.Path
	comment string
}

// fileReview collects the additions, and applies each to a copy of the policy.
type fileReview struct {
	host    Host
	files   policy.Filesystem
	with    []string
	hadWith []string
	added   []FileGrant
	leftOut []LeftOut
}

// reviewFiles proposes the paths that traced runs had, and then those that they lacked.
func reviewFiles(in Input, base *policy.Policy) *fileReview {
	r := &fileReview{host: in.Host, files: base.Filesystem, with: base.With, added: []FileGrant{}}
	wanted := map[string]string{}
	for _, run := range in.Runs {
		r.keep(run.granted)
	}
	r.hadWith = r.with
	for _, run := range in.Runs {
		for _, denial := range run.Files.Denied {
			name, ok := r.choose(denial)
			if ok && wanted[name] != "write" {
				wanted[name] = denial.Access
			}
		}
	}
	// A folder sorts before what is in it, which it may then cover.
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if !r.covers(name, wanted[name]) {
			r.addPath(wanted[name], policy.Path{Name: name}, "")
			r.hideCredentials(name)
		}
	}
	return r
}

// hideCredentials hides those at the top of a proposed folder, and those below it that the job asked for.
func (r *fileReview) hideCredentials(folder string) {
	names := r.host.List(folder)
	for _, left := range r.leftOut {
		names = append(names, left.Destination)
	}
	for _, name := range names {
		if pathname.Within(name, folder) && isPlain(name) && r.host.HoldsCredentials(name) && !r.hides(name) {
			r.addPath("hide", policy.Path{Name: name}, "credentials are usually kept here")
		}
	}
}

func (r *fileReview) hides(name string) bool {
	return slices.ContainsFunc(r.files.Hide, func(hidden policy.Path) bool { return mayHide(hidden.Name, name) })
}

// isPlain is false for a path that would be a pattern, or would not read as it is.
func isPlain(name string) bool {
	return path.IsAbs(name) && path.Clean(name) == name && printable.Line(name) == name && !strings.ContainsAny(name, "*?[{\\")
}

func (r *fileReview) lists() map[string]*[]policy.Path {
	return map[string]*[]policy.Path{"read": &r.files.Read, "write": &r.files.Write, "overlay": &r.files.Overlay, "hide": &r.files.Hide}
}

// keep adds what a run had and the policy lacks.
func (r *fileReview) keep(had *policy.Policy) {
	if had == nil {
		return
	}
	const comment = "the run had this"
	theirs := (&fileReview{files: had.Filesystem}).lists()
	for _, field := range []string{"read", "write", "overlay", "hide"} {
		for _, p := range *theirs[field] {
			r.addPath(field, p, comment)
		}
	}
	if workdir := had.Filesystem.Workdir; workdir.Name != "" && r.files.Workdir.Name == "" {
		r.files.Workdir = workdir
		r.added = append(r.added, FileGrant{"workdir", workdir.Name, workdir, comment})
	}
	for _, name := range had.With {
		r.addToolchain(name)
	}
}

func (r *fileReview) addPath(field string, p policy.Path, comment string) {
	list := r.lists()[field]
	same := func(old policy.Path) bool {
		return old.Name == p.Name && old.Target == p.Target && old.Optional == p.Optional
	}
	if !slices.ContainsFunc(*list, same) {
		*list = append(slices.Clip(*list), p)
		r.added = append(r.added, FileGrant{field, p.Name, p, comment})
	}
}

func (r *fileReview) addToolchain(name string) {
	if !slices.Contains(r.with, name) {
		r.with = append(slices.Clip(r.with), name)
		r.added = append(r.added, FileGrant{Field: "with", Value: name})
	}
}

// choose returns the path to grant for a denial, unless it is left out or a toolchain shows it.
func (r *fileReview) choose(denial fileDenial) (name string, ok bool) {
	leave := func(why string) (string, bool) {
		if left := (LeftOut{denial.Path, why}); !slices.Contains(r.leftOut, left) {
			r.leftOut = append(r.leftOut, left)
		}
		return "", false
	}
	name = denial.Path
	switch {
	case strings.Contains(name, "[masked:"):
		return leave("the path has a secret in it")
	case !isPlain(name):
		return leave("it is not a plain path")
	case denial.Access != "read" && denial.Access != "write":
		return leave("its access is neither read nor write")
	case r.hides(name):
		return leave("the policy hides it")
	}
	// A toolchain that the run had did not show this path, so that needs a grant of its own.
	toolchain := r.host.Toolchain(name)
	byToolchain := toolchain != "" && !slices.Contains(r.hadWith, toolchain) && !isSystemFolder(name)
	if byToolchain {
		r.addToolchain(toolchain)
	}
	// Programs save a file by renaming another over it, which needs its folder.
	if denial.Access == "write" && !r.host.IsFolder(name) {
		name = path.Dir(name)
	}
	switch {
	case r.host.HoldsCredentials(name), r.host.HoldsCredentials(denial.Path):
		return leave("credentials are kept there")
	case byToolchain:
		return "", false
	case denial.Access == "write" && r.host.RunsCode(denial.Path):
		return leave("what is written there would run outside the sandbox")
	case isSystemFolder(name):
		return leave("it belongs to the system")
	case denial.Access == "write" && slices.ContainsFunc(r.files.Read, func(p policy.Path) bool { return p.Name == name }):
		return leave("the policy names " + name + " as read-only; move it to write or overlay")
	}
	return name, true
}

// covers reports whether the policy already gives this access.
func (r *fileReview) covers(name, access string) bool {
	granted := slices.Concat(r.files.Write, r.files.Overlay)
	if access == "read" {
		granted = append(granted, r.files.Read...)
	}
	return slices.ContainsFunc(granted, func(p policy.Path) bool { return p.Target == "" && pathname.Within(name, p.Name) })
}

// mayHide errs towards yes: of a pattern, it compares only the last part.
func mayHide(hidden, name string) bool {
	if !strings.ContainsAny(hidden, "*?[") {
		return pathname.Within(name, hidden)
	}
	return slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool {
		matches, _ := path.Match(path.Base(hidden), part)
		return matches
	})
}

// isSystemFolder is true for what no job should get by suggestion: the kernel's
// files, sockets of daemons, and the system's own folders, which can be read anyway.
func isSystemFolder(name string) bool {
	const below = "/proc /sys /dev /run /var/run /boot /etc /usr /bin /sbin /lib /lib64"
	const exactly = "/ /home /opt /tmp /var /var/lib /var/tmp"
	return slices.Contains(strings.Fields(exactly), name) ||
		slices.ContainsFunc(strings.Fields(below), func(folder string) bool { return pathname.Within(name, folder) })
}

func (g FileGrant) addition() policyfile.Addition {
	if g.Field == "with" {
		return policyfile.Toolchain(g.Value)
	}
	return policyfile.Path(g.Field, g.path, cmp.Or(g.comment, "the job tried to "+g.Field+" here"))
}
