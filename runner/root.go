package runner

import (
	"os"
	"slices"
	"strings"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sandbox/rootfs"
	"github.com/postern/postern/policy"
)

// root is a folder of the host that takes the place of the system folders. It is
// the zero value in a run with neither an image nor a rootfs.
type root struct {
	// dir is the lower layer. For an image it is opened with this process's own access.
	dir string
	// These are from an image's configuration.
	env, entrypoint, cmd []string
	workingDir           string

	files rootfs.Lower
	// owner is dir's. If needsMap is set, an idmapped mount gives its files to the command's
	// user, with ownerMap or else with the sandbox's user namespace.
	owner    rootfs.Owner
	needsMap bool
	ownerMap func() (*os.File, error)
	// etc has the files of /etc that were edited, and created the paths of all that postern wrote.
	etc     map[string][]byte
	created []string
}

// hasRoot reports whether the policy replaces the host's system folders.
func (r *run) hasRoot() bool { return r.Policy.Image != "" || r.Policy.Rootfs.Name != "" }

// checkRootOptions refuses what is about the host's system folders, before an image is pulled.
func (r *run) checkRootOptions() error {
	if !r.hasRoot() || !r.TraceFiles {
		return nil
	}
	problem := invalid("trace the command without them",
		"files cannot be traced with image or rootfs: a path that is missing there is not one that the host withholds")
	problem.Flag = "--trace-files"
	return problem
}

// findRoot opens the root, and takes the image's command if the call has none.
func (r *run) findRoot() error {
	if !r.hasRoot() {
		return nil
	}
	if len(r.Args) == 0 {
		r.Args = slices.Concat(r.root.entrypoint, r.root.cmd)
		if len(r.Args) == 0 || r.Args[0] == "" {
			return policy.Problem{Code: code.Required, Message: "there is no command to run, and the image has none", Hint: commandHint}
		}
		r.result.DefaultCommand = slices.Clone(r.Args)
	}
	if slices.ContainsFunc(slices.Concat(r.Args, r.root.env, []string{r.root.workingDir}), hasNUL) {
		return invalid("", "the image's command, variables or working folder have a NUL byte in them")
	}
	return r.openRoot()
}

func hasNUL(text string) bool { return strings.ContainsRune(text, 0) }

// rootRequest describes the root to package fs.
func (r *run) rootRequest() *fs.Root {
	if !r.hasRoot() {
		return nil
	}
	return &fs.Root{Files: r.root.files, Dir: r.root.dir, Named: r.Policy.Rootfs, Workdir: r.root.workingDir}
}

// variables returns the image's, less those that describe the user.
func (t *root) variables() map[string]string {
	env := map[string]string{}
	for _, entry := range t.env {
		if name, value, ok := strings.Cut(entry, "="); ok && name != "" && name != "HOME" && name != "USER" {
			env[name] = value
		}
	}
	return env
}
