package service

import (
	"cmp"
	"errors"
	"path/filepath"
	"strings"
	"time"

	"github.com/postern/postern/internal/authority"
	"github.com/postern/postern/internal/runs/registry"
	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/policy"
)

// The store's records.
type (
	// Workspace is a tenant, with its admins and its ceiling.
	Workspace = authority.Workspace
	// Package is a registered tool.
	Package = authority.Package
	// AgentRun freezes installations while an agent works.
	AgentRun = authority.AgentRun
	// AuditEntry is one change or refusal.
	AuditEntry = authority.Entry
)

// StoreRequest says which store to use, and who is asking.
type StoreRequest struct {
	// Path is a file or a postgres:// URL. It defaults to the caller's $POSTERN_STORE, and then to the caller's own store.
	Path string
	// Actor defaults to the caller's name.
	Actor string
	// Operator says that the platform acts, and not a tenant.
	Operator bool
}

// Store is one store, as one actor uses it. A saved change is pushed to the live
// runs that it affects.
type Store struct {
	service *Service
	db      *authority.Store
	actor   string
}

// Store opens nothing yet.
func (s *Service) Store(request StoreRequest) Store {
	// If the caller's user is unknown, its name is empty, which is no workspace's admin.
	caller := s.surroundings()
	variable, _ := caller.LookupEnv("POSTERN_STORE")
	db := s.open(cmp.Or(request.Path, variable, s.defaultStore()))
	if request.Operator {
		db = db.AsOperator()
	}
	return Store{s, db, cmp.Or(request.Actor, caller.Name)}
}

func (s *Service) open(location string) *authority.Store {
	if authority.IsURL(location) {
		// Every run has both folders hidden from it.
		return authority.AtURL(location, authority.Host{Cache: filepath.Dir(s.defaultStore()), Runtime: runtimeFolder})
	}
	if absolute, err := s.abs(location); err == nil {
		location = absolute
	}
	return authority.At(location)
}

func runtimeFolder() (string, error) {
	known, err := registry.Open()
	if err != nil {
		return "", err
	}
	return known.Dir, nil
}

func (s *Service) defaultStore() string {
	return filepath.Join(s.surroundings().StateDir(), "store.db")
}

// asRefusal turns the store's refusal into a Refusal, whose problems may point
// into sources. It returns any other error unchanged.
func asRefusal(err error, sources ...*policy.Source) error {
	problems, ok := errors.AsType[authority.Refusal](err)
	if !ok {
		return err
	}
	refusal := RefusalOf(problems...)
	for _, source := range sources {
		if source != nil {
			refusal.Sources = append(refusal.Sources, *source)
		}
	}
	return refusal
}

// answer is asRefusal for the results of a request that has no file.
func answer[T any](value T, err error) (T, error) { return value, asRefusal(err, nil) }

// WorkspaceChange has a workspace's admins, and the files with its ceilings.
type WorkspaceChange struct {
	Admins                   []string
	Ceiling, PlatformCeiling string
}

func (s Store) readCeilings(change WorkspaceChange) (own, platform *policy.Source, err error) {
	if own, err = s.service.optionalSource(change.Ceiling); err != nil {
		return nil, nil, err
	}
	platform, err = s.service.optionalSource(change.PlatformCeiling)
	return own, platform, err
}

// ChangedWorkspace is a workspace, and what became of its live runs.
type ChangedWorkspace struct {
	Workspace
	LiveRuns []LiveRun `json:"liveRuns"`
}

// AddWorkspace creates a workspace.
func (s Store) AddWorkspace(name string, change WorkspaceChange) (ChangedWorkspace, error) {
	ceiling, platform, err := s.readCeilings(change)
	if err != nil {
		return ChangedWorkspace{}, err
	}
	workspace, err := s.db.AddWorkspace(s.actor, name, change.Admins, ceiling, platform)
	return ChangedWorkspace{workspace, []LiveRun{}}, asRefusal(err, ceiling, platform)
}

// SetWorkspace replaces what change has, and keeps the rest.
func (s Store) SetWorkspace(name string, change WorkspaceChange) (ChangedWorkspace, error) {
	if len(change.Admins) == 0 && change.Ceiling == "" && change.PlatformCeiling == "" {
		return ChangedWorkspace{}, Usagef("there is nothing to set: give --admin, --ceiling or --platform-ceiling")
	}
	ceiling, platform, err := s.readCeilings(change)
	if err != nil {
		return ChangedWorkspace{}, err
	}
	workspace, live, err := s.db.SetWorkspace(s.actor, name, change.Admins, ceiling, platform)
	return ChangedWorkspace{workspace, reload(live)}, asRefusal(err, ceiling, platform)
}

// RemoveWorkspace deletes a workspace that has no installations, and returns it as it was.
func (s Store) RemoveWorkspace(name string) (Workspace, error) {
	return answer(s.db.RemoveWorkspace(s.actor, name))
}

// Workspaces lists them by name.
func (s Store) Workspaces() ([]Workspace, error) { return answer(s.db.Workspaces()) }

// AddPackage registers the package whose manifest is file. Its files are read with the caller's access.
func (s Store) AddPackage(file string, reviewed bool) (Package, error) {
	source, err := s.service.readSource(file)
	if err != nil {
		return Package{}, err
	}
	caller, err := s.service.caller()
	if err != nil {
		return Package{}, err
	}
	added, err := s.db.AddPackage(s.actor, authority.ReadPackage(source, caller.Account), reviewed)
	return added, asRefusal(err, &source)
}

// RemovePackage deletes a package that is not installed, and returns it as it was.
func (s Store) RemovePackage(ref string) (Package, error) {
	return answer(s.db.RemovePackage(s.actor, ref))
}

// Package returns one by its ref.
func (s Store) Package(ref string) (Package, error) { return answer(s.db.Package(ref)) }

// Packages lists them by ref.
func (s Store) Packages() ([]Package, error) { return answer(s.db.Packages()) }

// RevokedPackage is a package without its review, and what became of its live runs.
type RevokedPackage struct {
	authority.Revocation
	LiveRuns []LiveRun `json:"liveRuns"`
}

// RevokePackage withdraws a package's review, and restricts its installations.
func (s Store) RevokePackage(ref string) (RevokedPackage, error) {
	revoked, live, err := s.db.RevokePackage(s.actor, ref)
	return RevokedPackage{revoked, reload(live)}, asRefusal(err)
}

// StartAgentRun freezes installations until EndAgentRun. Unless expires is empty, it is the longest that this lasts, such as 2h.
func (s Store) StartAgentRun(name string, installations []string, expires string) (AgentRun, error) {
	if len(installations) == 0 {
		return AgentRun{}, Usagef("--installation is missing")
	}
	lifetime, ok := parseSpan(strings.ToLower(strings.ReplaceAll(expires, " ", "")))
	if expires != "" && (!ok || lifetime < time.Millisecond) {
		return AgentRun{}, Usagef("--expires: %s is not a positive duration, such as 90m, 2h or 7d", document.Quote(expires))
	}
	return answer(s.db.StartAgentRun(s.actor, name, installations, lifetime))
}

// EndAgentRun returns the agent-run as it was.
func (s Store) EndAgentRun(name string) (AgentRun, error) {
	return answer(s.db.EndAgentRun(s.actor, name))
}

// AgentRuns lists the open ones.
func (s Store) AgentRuns() ([]AgentRun, error) { return answer(s.db.AgentRuns()) }
