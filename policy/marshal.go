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
	Image      string `json:"image,omitempty"`
	Rootfs     string `json:"rootfs,omitempty"`
	Filesystem struct {
		Read    []any  `json:"read,omitempty"`
		Write   []any  `json:"write,omitempty"`
		Overlay []any  `json:"overlay,omitempty"`
		Hide    []any  `json:"hide,omitempty"`
		Workdir string `json:"workdir,omitempty"`
	} `json:"filesystem,omitzero"`
	With    []string `json:"with,omitempty"`
	Permit  []string `json:"permit,omitempty"`
	Env     []string `json:"env,omitempty"`
	Secrets []any    `json:"secrets,omitempty"`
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
	f := policyFile{Version: 1, With: p.With, Permit: p.Permit, Env: p.Env, Secrets: p.secretForms(), User: p.User}
	f.Image, f.Rootfs = p.Image, pathText(p.Rootfs.Name)
	f.Network.Access = accessRestricted
	if n := p.Network; n != nil {
		f.Network.Grants, f.Network.Deny = entryForms(n.grants.entries), entryForms(n.deny.entries)
		if n.unrestricted {
			f.Network.Access = accessUnrestricted
		}
	}
	fs, limits := p.Filesystem, p.Limits
	f.Filesystem.Read, f.Filesystem.Write, f.Filesystem.Hide = pathForms(fs.Read), pathForms(fs.Write), pathForms(fs.Hide)
	f.Filesystem.Overlay, f.Filesystem.Workdir = pathForms(fs.Overlay), pathText(fs.Workdir.Name)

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

// pathText adds a slash to a path that ends in a space, which the reader would otherwise trim.
func pathText(name string) string {
	if strings.TrimSpace(name) != name {
		return name + "/"
	}
	return name
}

func pathForms(paths []Path) (forms []any) {
	type longForm struct {
		Path     string `json:"path"`
		At       string `json:"at,omitempty"`
		Optional bool   `json:"optional,omitempty"`
	}
	for _, p := range paths {
		if p.Target == "" && !p.Optional {
			forms = append(forms, pathText(p.Name))
		} else {
			forms = append(forms, longForm{pathText(p.Name), pathText(p.Target), p.Optional})
		}
	}
	return forms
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
