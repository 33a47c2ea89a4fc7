package service

import (
	"github.com/postern/postern/internal/authority"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/policy"
)

type (
	// Installation is a package in a workspace, with what its admin decided.
	Installation = authority.Installation
	// InstallationView is an installation with the policy that a call would get now.
	InstallationView = authority.View
)

// ChangedInstallation is an installation, and what became of its live runs.
type ChangedInstallation struct {
	InstallationView
	LiveRuns []LiveRun `json:"liveRuns"`
}

// InstallationChange is what an admin asks for. What it leaves out stays as it is.
type InstallationChange struct {
	NetworkAccess string
	// CredentialFiles has the path of each credential, by name.
	CredentialFiles, Settings map[string]string
	// Additions names a policy file whose grants replace the earlier additions.
	Additions string
	// Add and Remove edit the additions instead, with destinations as for --allow.
	Add, Remove []string
	ClearState  bool
	// ExpectVersion, if not nil, is the version that the installation must have.
	ExpectVersion *int64
	DryRun        bool
}

// Install adds a package to a workspace, or to one agent in it.
func (s Store) Install(ref, workspace, agent string, request InstallationChange) (ChangedInstallation, error) {
	change, err := s.readChange(request)
	if err != nil {
		return ChangedInstallation{}, err
	}
	if workspace == "" {
		return ChangedInstallation{}, Usagef("--workspace is missing")
	}
	view, err := s.db.Install(ref, workspace, agent, change)
	return ChangedInstallation{view, []LiveRun{}}, asRefusal(err, change.Additions)
}

// SetInstallation changes an installation.
func (s Store) SetInstallation(id string, request InstallationChange) (ChangedInstallation, error) {
	change, err := s.readChange(request)
	if err != nil {
		return ChangedInstallation{}, err
	}
	if change.IsEmpty() && !change.DryRun {
		return ChangedInstallation{}, Usagef("there is nothing to set")
	}
	view, live, err := s.db.Set(id, change)
	return ChangedInstallation{view, reload(live)}, asRefusal(err, change.Additions)
}

// Upgrade moves an installation to another version of its package.
func (s Store) Upgrade(id, ref string, request InstallationChange) (ChangedInstallation, error) {
	change, err := s.readChange(request)
	if err != nil {
		return ChangedInstallation{}, err
	}
	view, err := s.db.Upgrade(id, ref, change)
	return ChangedInstallation{view, []LiveRun{}}, asRefusal(err, change.Additions)
}

// Installation returns one by its id, in the same form as a change does.
func (s Store) Installation(id string) (ChangedInstallation, error) {
	view, err := s.db.Installation(id)
	return ChangedInstallation{view, []LiveRun{}}, asRefusal(err, nil)
}

// Installations lists those of one workspace, or all if it is empty.
func (s Store) Installations(workspace string) ([]InstallationView, error) {
	return answer(s.db.Installations(workspace))
}

// RemoveInstallation deletes an installation with its state, and returns it as it was.
func (s Store) RemoveInstallation(id string) (Installation, error) {
	return answer(s.db.Remove(id, authority.Change{Actor: s.actor}))
}

// SetDisabled disables an installation, which ends its live runs, or enables it.
func (s Store) SetDisabled(id string, disabled bool) (ChangedInstallation, error) {
	view, live, err := s.db.SetDisabled(s.actor, id, disabled)
	return ChangedInstallation{view, reload(live)}, asRefusal(err)
}

// readChange reads the files that a request names. It reads each credential too,
// so that a mistake shows now rather than at the first call.
func (s Store) readChange(request InstallationChange) (authority.Change, error) {
	change := authority.Change{
		Actor: s.actor, NetworkAccess: request.NetworkAccess, Auth: map[string]string{}, Settings: request.Settings,
		ExpectVersion: request.ExpectVersion, DryRun: request.DryRun,
		Add: request.Add, Remove: request.Remove, ClearState: request.ClearState,
	}
	if request.Additions != "" && len(request.Add)+len(request.Remove) > 0 {
		return change, Usagef("--additions replaces all additions, so it cannot go with --add or --remove")
	}
	caller, err := s.service.caller()
	if err != nil {
		return change, err
	}
	for name, file := range request.CredentialFiles {
		path, err := s.service.abs(file)
		if err == nil {
			_, err = authority.ReadCredential(caller.Account, path)
		}
		change.Auth[name] = "file:" + path
		if err != nil {
			change.Problems = append(change.Problems, policy.Problem{
				Place: policy.Place{Path: "/auth/" + name, Flag: "--auth"}, Code: code.PathNotFound, Message: err.Error(),
			})
		}
	}
	change.Additions, err = s.service.optionalSource(request.Additions)
	return change, err
}
