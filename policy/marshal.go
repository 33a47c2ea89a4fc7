package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"strconv"
	"strings"
	"time"
)

type policyFile struct {
	Version int `json:"version"`
	Network struct {
		Access string `json:"access"`
		Grants []any  `json:"grants,omitempty"`
		Deny   []any  `json:"deny,omitempty"`
	} `json:"network"`
	Filesystem struct {
		Read    []string `json:"read,omitempty"`
		Write   []string `json:"write,omitempty"`
		Hide    []string `json:"hide,omitempty"`
		Workdir string   `json:"workdir,omitempty"`
	} `json:"filesystem,omitzero"`
	Env     []string `json:"env,omitempty"`
	Secrets []string `json:"secrets,omitempty"`
	User    string   `json:"user,omitempty"`
	Limits  struct {
		Timeout   string      `json:"timeout,omitempty"`
		Grace     string      `json:"grace"`
		Memory    string      `json:"memory,omitempty"`
		CPUs      json.Number `json:"cpus,omitempty"`
		Pids      int64       `json:"pids,omitempty"`
		MaxOutput string      `json:"maxOutput,omitempty"`
		Scratch   string      `json:"scratch,omitempty"`
	} `json:"limits"`
}

// MarshalJSON returns a normalised policy file, which [Admit] reads back to the
// same policy when given the same ceilings. A file cannot ask to learn, so a
// learning policy is written as the unrestricted one that is in force.
func (p *Policy) MarshalJSON() ([]byte, error) {
	f := policyFile{Version: 1, Env: p.Env, Secrets: p.Secrets, User: p.User}
	f.Network.Access = accessRestricted
	if n := p.Network; n != nil {
		f.Network.Grants, f.Network.Deny = entryForms(n.grants.entries), entryForms(n.deny.entries)
		if n.unrestricted {
			f.Network.Access = accessUnrestricted
		}
	}
	fs, limits := p.Filesystem, p.Limits
	f.Filesystem.Read, f.Filesystem.Write, f.Filesystem.Hide = pathTexts(fs.Read), pathTexts(fs.Write), pathTexts(fs.Hide)
	f.Filesystem.Workdir = fs.Workdir.text()

	f.Limits.Timeout, f.Limits.Grace = durationText(limits.Timeout), limits.Grace.String()
	f.Limits.Memory, f.Limits.Pids = sizeText(limits.Memory), limits.Pids
	f.Limits.MaxOutput, f.Limits.Scratch = sizeText(limits.MaxOutput), sizeText(limits.Scratch)
	if limits.CPUs > 0 {
		f.Limits.CPUs = json.Number(strconv.FormatFloat(limits.CPUs, 'f', -1, 64))
	}
	return json.Marshal(f)
}

// Digest returns "sha256:" and the hash of the normalised policy. It does not
// depend on spelling, or on what came from a file and what from flags.
func (p *Policy) Digest() string {
	// This fails only for infinite CPUs, which admission refuses.
	text, _ := p.MarshalJSON()
	sum := sha256.Sum256(text)
	return "sha256:" + hex.EncodeToString(sum[:])
}

func entryForms(entries []Entry) []any {
	forms := make([]any, len(entries))
	for i, e := range entries {
		forms[i] = e.shortestForm()
	}
	return forms
}

// text adds a slash to a path that ends in a space, which the reader would otherwise trim.
func (p Path) text() string {
	if strings.TrimSpace(p.Name) != p.Name {
		return p.Name + "/"
	}
	return p.Name
}

func pathTexts(paths []Path) []string {
	var texts []string
	for _, p := range paths {
		texts = append(texts, p.text())
	}
	return texts
}

func durationText(d time.Duration) string {
	if d == 0 {
		return ""
	}
	return d.String()
}

func sizeText(size int64) string {
	if size == 0 {
		return ""
	}
	unit := "B"
	for _, larger := range [...]string{"KiB", "MiB", "GiB", "TiB"} {
		if size%1024 != 0 {
			break
		}
		size, unit = size/1024, larger
	}
	return strconv.FormatInt(size, 10) + unit
}
