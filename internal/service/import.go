package service

import (
	"slices"
	"strings"

	"github.com/postern/postern/internal/authoring/importer"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/policy"
)

// ImportRequest names another sandbox's settings.
type ImportRequest struct {
	// Format is one of ImportFormats, in any case.
	Format, File string
	// Workdir is where the file's relative paths start. It may be empty.
	Workdir string
	// Job picks one job of a workflow. It may be empty.
	Job string
}

// Imported has an empty Policy unless its report is valid.
type Imported struct {
	Report
	Policy string `json:"policy"`
}

// ImportFormats names what Import can read.
func ImportFormats() (names []string) {
	for _, format := range importer.Formats() {
		names = append(names, format.Name)
	}
	return names
}

// Import translates the settings into a policy that allows no more than they do.
func (s *Service) Import(request ImportRequest) (imported Imported, _ error) {
	names := ImportFormats()
	index := slices.Index(names, strings.ToLower(request.Format))
	if index < 0 {
		return imported, Usagef("--from must be one of %s", strings.Join(names, ", "))
	}
	format := importer.Formats()[index]
	if request.Workdir != "" && !format.HasPaths {
		return imported, Usagef("--workdir would do nothing: %s has no paths", format.Name)
	}
	if request.Job != "" && !format.HasJobs {
		return imported, Usagef("--job would do nothing: %s has no jobs", format.Name)
	}
	source, err := s.readSource(request.File)
	if err != nil {
		return imported, err
	}
	var workdir string
	if request.Workdir != "" {
		if workdir, err = s.abs(request.Workdir); err != nil {
			return imported, err
		}
	}
	err = s.asCaller(func(caller account.Caller) error {
		options := importer.Options{Home: caller.Home, Dir: caller.Dir, Workdir: workdir, Job: request.Job}
		result := format.Import(source, options)
		imported = Imported{Report{result.Report, []policy.Source{source}}, result.Policy}
		return nil
	})
	return imported, err
}
