package service

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/authoring/suggest"
	"github.com/postern/postern/internal/network/boundary"
	"github.com/postern/postern/internal/sandbox/changes"
	"github.com/postern/postern/internal/sandbox/rootfs"
	"github.com/postern/postern/internal/sandbox/toolchain"
	"github.com/postern/postern/internal/sys/account"
)

// SuggestRequest names the files that a suggestion is made from.
type SuggestRequest struct {
	Results []string
	// Policy is the one to extend, or empty.
	Policy   string
	Ceilings []string
}

// Suggestion is a policy, with what was added to it and what was left out.
type Suggestion = suggest.Suggestion

// Suggest returns the smallest policy that also allows what the runs were denied.
func (s *Service) Suggest(request SuggestRequest) (Suggestion, error) {
	admitted, err := s.admit(PolicyRequest{File: request.Policy, Ceilings: request.Ceilings})
	if err != nil {
		return Suggestion{}, err
	}
	in := suggest.Input{Policy: admitted.input.File, Ceilings: admitted.input.Ceilings}
	for _, name := range request.Results {
		source, err := s.readUpTo(name, suggest.MaxResultSize+1)
		if err != nil {
			return Suggestion{}, err
		}
		runs, err := suggest.Read(source)
		if err != nil {
			return Suggestion{}, RefusalOf(ProblemOf(err))
		}
		in.Runs = append(in.Runs, runs...)
	}
	if in.Own, err = ownAddress(); err != nil {
		return Suggestion{}, err
	}
	var suggestion Suggestion
	err = s.asCaller(func(caller account.Caller) (err error) {
		others, _ := filepath.Glob("/home/*")
		in.Host = callersHost{caller.Home, append(others, "/root", caller.Home)}
		suggestion, err = suggest.Make(in)
		return err
	})
	if err != nil {
		return Suggestion{}, RefusalOf(ProblemOf(err))
	}
	return suggestion, nil
}

// ownAddress returns a test for the addresses that the host has now.
func ownAddress() (func(netip.Addr) bool, error) {
	own, err := boundary.OwnAddresses()
	return func(addr netip.Addr) bool { return slices.Contains(own, addr) }, err
}

// callersHost is the [suggest.Host] of a caller with this home.
type callersHost struct {
	home string
	// homes has those of other users too, as a run may have been one of theirs.
	homes []string
}

func (callersHost) IsFolder(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}

func (callersHost) RunsCode(name string) bool { return changes.RunsCode(name) }

func (callersHost) List(folder string) (names []string) {
	entries, _ := os.ReadDir(folder) // A file has none, and the command cannot list what the caller cannot.
	for _, entry := range entries {
		names = append(names, filepath.Join(folder, entry.Name()))
	}
	return names
}

func (h callersHost) Toolchain(name string) string {
	// These can hold a token, which the toolchain's copy leaves out.
	settings := map[string]string{
		".gitconfig": "git", ".config/git": "git", ".config/go": "go", ".cargo/config": "rust", ".cargo/config.toml": "rust",
		".npmrc": "node", ".pip": "python", ".config/pip": "python", ".m2": "java",
	}
	for place, with := range settings {
		if strings.Contains(name+"/", "/"+place+"/") {
			return with
		}
	}
	with, _ := toolchain.Owner(rootfs.Host{}, h.home, name)
	return with
}

// HoldsCredentials looks at a link's target too.
func (h callersHost) HoldsCredentials(name string) bool {
	target, _ := filepath.EvalSymlinks(name)
	return slices.ContainsFunc(h.homes, func(home string) bool {
		return toolchain.HoldsCredentials(home, name) || target != "" && toolchain.HoldsCredentials(home, target)
	})
}
