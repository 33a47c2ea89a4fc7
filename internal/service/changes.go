package service

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sandbox/changes"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// Diff is the kept changes that have not been applied.
type Diff struct {
	// Base is the folder that the paths in the patches start from.
	Base     string           `json:"base"`
	Changes  []DiffEntry      `json:"changes"`
	Warnings []policy.Problem `json:"warnings"`
}

// DiffEntry is one path of a Diff.
type DiffEntry struct {
	runner.FileChange
	// Patch is empty if git's format cannot express the change, as for a folder.
	Patch    string `json:"patch"`
	RunsCode bool   `json:"runsCode"`
	Conflict bool   `json:"conflict"`
}

// Diff compares the changes that are kept in dir with the host as it is now.
func (s *Service) Diff(dir string) (Diff, error) {
	diff := Diff{Changes: []DiffEntry{}, Warnings: []policy.Problem{}}
	err := s.withKept(dir, false, func(kept *changes.Kept) error {
		if err := kept.Incomplete(); err != nil {
			diff.Warnings = append(diff.Warnings, policy.Problem{Code: code.OutputLost, Message: err.Error()})
		}
		reviews, err := kept.Review()
		diff.Base = kept.Base()
		for _, r := range reviews {
			diff.Changes = append(diff.Changes, DiffEntry{fileChange(r.Change), r.Patch, r.RunsCode, r.Conflict})
		}
		return err
	})
	return diff, err
}

// Applied is what Apply did.
type Applied struct {
	Applied []runner.FileChange `json:"applied"`
	// LeftOut are the changes that would run code later.
	LeftOut  []runner.FileChange `json:"leftOut"`
	Warnings []policy.Problem    `json:"warnings"`
}

// Apply makes the changes that are kept in dir on the host, with the caller's access.
// All includes those that would run code later.
func (s *Service) Apply(dir string, all bool) (Applied, error) {
	var answer Applied
	err := s.withKept(dir, true, func(kept *changes.Kept) error {
		applied, leftOut, err := kept.Apply(all)
		answer = Applied{fileChanges(applied), fileChanges(leftOut), ownerWarnings(kept.LostOwners())}
		if conflicts, ok := errors.AsType[changes.Conflicts](err); ok {
			return conflictRefusal(conflicts)
		} else if err != nil {
			return fmt.Errorf("cannot apply %s: %w", dir, err)
		}
		return nil
	})
	return answer, err
}

func ownerWarnings(lost []changes.LostOwner) []policy.Problem {
	warnings := []policy.Problem{}
	for _, file := range lost {
		warnings = append(warnings, policy.Problem{
			Code:    code.OwnerNotKept,
			Message: fmt.Sprintf("%s could not be given its owner and group, %d:%d", file.Path, file.UID, file.GID),
			Hint:    "if another user needs the file, chown it as root",
		})
	}
	return warnings
}

func conflictRefusal(conflicts changes.Conflicts) Refusal {
	var all []policy.Problem
	for _, path := range conflicts.Paths {
		all = append(all, policy.Problem{Code: code.Conflict, Message: path + " has changed on the host since the run began"})
	}
	hint := "nothing was applied: run the command again, or merge by hand what postern diff shows"
	if conflicts.Interrupted {
		hint = "an interrupted apply has made some of the changes: move these paths away, and apply again"
	}
	all[len(all)-1].Hint = hint
	return RefusalOf(all...)
}

func (s *Service) withKept(dir string, toApply bool, work func(*changes.Kept) error) error {
	return s.asCaller(func(caller account.Caller) error {
		resolved, err := filepath.EvalSymlinks(caller.Path(dir))
		if err != nil {
			return fileProblem("read", dir, err)
		}
		kept, err := changes.Open(resolved, caller.UID, toApply)
		if err != nil {
			return RefusalOf(policy.Problem{
				Code: code.InvalidValue, Message: fmt.Sprintf("cannot use %s: %v", dir, err),
				Hint: "name a folder that postern run --keep-changes wrote",
			})
		}
		defer kept.Close()
		return work(kept)
	})
}

func fileChange(c changes.Change) runner.FileChange {
	return runner.FileChange{Path: string(c.Path), Change: c.Verb()}
}

func fileChanges(all []changes.Change) []runner.FileChange {
	list := []runner.FileChange{}
	for _, c := range all {
		list = append(list, fileChange(c))
	}
	return list
}
