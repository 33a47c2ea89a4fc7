package runner

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/sandbox/warning"
)

// reportDiscarded warns of work that ends with the run, and of the ways in which
// the sandbox's files may have made the command fail.
func (r *run) reportDiscarded() {
	r.checkScript()
	sandbox, files := r.sandbox(), r.container.Files
	end := warning.End{
		Failed:  r.result.Status == Exited && r.result.ExitCode != 0,
		Scratch: files.OwnFolders(), Created: slices.AppendSeq(slices.Collect(maps.Keys(r.toolchains.files)), maps.Keys(r.trust.New)),
	}
	end.Created = append(end.Created, r.root.created...)
	for _, step := range r.layout.Steps {
		if step.Kind == fs.Home && !slices.Contains(r.extraSteps, step) {
			end.Home = step.Path
		}
	}
	r.result.Warnings = append(r.result.Warnings, sandbox.Discarded(end)...)

	var stat unix.Statfs_t
	if unix.Fstatfs(int(files.Scratch().Fd()), &stat) == nil {
		space := warning.Space{FreeBytes: stat.Bavail * uint64(stat.Bsize), FreeFiles: stat.Ffree}
		r.result.Warnings = append(r.result.Warnings, sandbox.ScratchFull(space, r.result.ExitCode != 0)...)
	}
	if end.Failed {
		output := r.endOfOutput()
		r.result.Warnings = append(r.result.Warnings, slices.Concat(
			sandbox.Renames(output), sandbox.GitCouldNotAdd(output), sandbox.GitFailedInWorktree(output))...)
	}
}
