package server

import (
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/service"
)

// This file has the fields of the store's requests. One without omitempty is required.

// storeRequest is a struct that embeds asker.
type storeRequest interface {
	who() asker
	// check finds what the service would not.
	check() error
	// documents returns the fields that stand for a file, by their names, and the folder of their relative paths.
	documents() (map[string]json.RawMessage, nonEmpty)
}

type asker struct {
	Actor      nonEmpty `json:"actor,omitempty"`
	AsOperator bool     `json:"asOperator,omitempty"`
}

func (a asker) who() asker                                      { return a }
func (asker) check() error                                      { return nil }
func (asker) documents() (map[string]json.RawMessage, nonEmpty) { return nil, "" }

// nameIf returns the name by which the service reads a document, if the request has it.
func nameIf(document json.RawMessage, name string) string {
	if document == nil {
		return ""
	}
	return name
}

type workspaceChange struct {
	Admins          []string        `json:"admins,omitempty"`
	Ceiling         json.RawMessage `json:"ceiling,omitempty"`
	PlatformCeiling json.RawMessage `json:"platformCeiling,omitempty"`
	asker
}

// check refuses a list that the service would take for "no change".
func (in workspaceChange) check() error {
	if in.Admins != nil && len(in.Admins) == 0 {
		return badField("/admins", code.MinItems, "a workspace needs at least one admin", "")
	}
	return nil
}

func (in workspaceChange) documents() (map[string]json.RawMessage, nonEmpty) {
	return map[string]json.RawMessage{"ceiling": in.Ceiling, "platformCeiling": in.PlatformCeiling}, ""
}

func (in workspaceChange) change() service.WorkspaceChange {
	return service.WorkspaceChange{
		Admins: in.Admins, Ceiling: nameIf(in.Ceiling, "ceiling"), PlatformCeiling: nameIf(in.PlatformCeiling, "platformCeiling"),
	}
}

type newWorkspace struct {
	Name nonEmpty `json:"name"`
	workspaceChange
}

type newPackage struct {
	File     nonEmpty        `json:"file,omitempty"`
	Manifest json.RawMessage `json:"manifest,omitempty"`
	// Cwd is where the files of Manifest are.
	Cwd      nonEmpty `json:"cwd,omitempty"`
	Reviewed bool     `json:"reviewed,omitempty"`
	asker
}

func (in newPackage) check() error {
	switch {
	case in.File == "" && in.Manifest == nil:
		return badField("/manifest", code.Required, "manifest is missing", "give it, or its path as file")
	case in.File != "" && (in.Manifest != nil || in.Cwd != ""):
		return badField("/file", code.InvalidValue, "file cannot go with manifest or cwd", "")
	case in.File != "":
		return checkAbsolute("/file", string(in.File))
	case in.Cwd != "":
		return checkAbsolute("/cwd", string(in.Cwd))
	}
	return nil
}

func (in newPackage) documents() (map[string]json.RawMessage, nonEmpty) {
	return map[string]json.RawMessage{"manifest": in.Manifest}, in.Cwd
}

func (in newPackage) source() string {
	if in.Manifest != nil {
		return "manifest"
	}
	return string(in.File)
}

// bindings are what an admin decides for a new installation, and can change later.
type bindings struct {
	NetworkAccess nonEmpty          `json:"networkAccess,omitempty"`
	Auth          map[string]string `json:"auth,omitempty"`
	Settings      map[string]string `json:"settings,omitempty"`
	asker
}

// check leaves the value out of its error: it may be a credential given by mistake.
func (in bindings) check() error {
	for _, name := range slices.Sorted(maps.Keys(in.Auth)) {
		if file, ok := strings.CutPrefix(in.Auth[name], "file:"); !ok || !filepath.IsAbs(file) {
			return badField("/auth/"+escapePointer(name), code.InvalidValue, "a credential is given as file:PATH, with an absolute path", "")
		}
	}
	_, err := pairs("/settings", in.Settings)
	return err
}

func (in bindings) change() service.InstallationChange {
	files := map[string]string{}
	for name, source := range in.Auth {
		files[name] = strings.TrimPrefix(source, "file:")
	}
	return service.InstallationChange{NetworkAccess: string(in.NetworkAccess), CredentialFiles: files, Settings: in.Settings}
}

type newInstallation struct {
	Ref       nonEmpty `json:"ref"`
	Workspace nonEmpty `json:"workspace"`
	Agent     nonEmpty `json:"agent,omitempty"`
	bindings
}

type installationChange struct {
	Additions     json.RawMessage `json:"additions,omitempty"`
	Add           []string        `json:"add,omitempty"`
	Remove        []string        `json:"remove,omitempty"`
	ClearState    bool            `json:"clearState,omitempty"`
	ExpectVersion *int64          `json:"expectVersion,omitempty"`
	DryRun        bool            `json:"dryRun,omitempty"`
	bindings
}

func (in installationChange) documents() (map[string]json.RawMessage, nonEmpty) {
	return map[string]json.RawMessage{"additions": in.Additions}, ""
}

func (in installationChange) change() service.InstallationChange {
	change := in.bindings.change()
	change.Additions, change.Add, change.Remove = nameIf(in.Additions, "additions"), in.Add, in.Remove
	change.ClearState, change.ExpectVersion, change.DryRun = in.ClearState, in.ExpectVersion, in.DryRun
	return change
}

type installationUpgrade struct {
	Ref nonEmpty `json:"ref"`
	installationChange
}

type newAgentRun struct {
	Name          nonEmpty `json:"name"`
	Installations []string `json:"installations"`
	Expires       nonEmpty `json:"expires,omitempty"`
	asker
}

type inWorkspace struct {
	Workspace nonEmpty `json:"workspace,omitempty"`
	asker
}

type ofInstallation struct {
	Installation nonEmpty `json:"installation"`
	asker
}

type page struct {
	Since nonEmpty `json:"since,omitempty"`
	After int64    `json:"after,omitempty"`
	Limit *int64   `json:"limit,omitempty"`
	inWorkspace
}

func (in page) window() service.Window {
	return service.Window{Since: string(in.Since), After: in.After, Limit: in.Limit}
}

type callsPage struct {
	Installation nonEmpty `json:"installation,omitempty"`
	page
}

type backupRequest struct {
	File nonEmpty `json:"file"`
	asker
}

func (in backupRequest) check() error { return checkStore("/file", string(in.File)) }

type copyRequest struct {
	To nonEmpty `json:"to"`
	asker
}

func (in copyRequest) check() error { return checkStore("/to", string(in.To)) }

// checkStore never quotes a URL, which may have a password.
func checkStore(pointer, location string) error {
	if service.IsStoreURL(location) {
		return nil
	}
	return checkAbsolute(pointer, location)
}

type pruneRequest struct {
	Before nonEmpty `json:"before"`
	asker
}
