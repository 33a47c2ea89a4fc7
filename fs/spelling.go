package fs

// This file turns other ways to write a restricted path into plain paths and patterns of the host.

import (
	"regexp"
	"slices"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/pathname"
	"github.com/postern/postern/policy"
)

// addSpellings keeps each path as it was written, as the host may have a file of that name.
func (p *planner) addSpellings() {
	files := &p.Filesystem
	files.Read, files.Hide = slices.Clip(files.Read), slices.Clip(files.Hide)
	for _, named := range files.Read {
		if isPattern(named.Name) && named.Target == "" {
			files.Read = append(files.Read, p.alternatives(named)...)
		}
	}
	for _, named := range files.Hide {
		files.Hide = append(files.Hide, p.alternatives(named)...)
	}
	for _, named := range files.Hide {
		for _, source := range p.sourcesOf(named.Name) {
			files.Hide = append(files.Hide, policy.Path{Name: source, At: named.At})
		}
	}
}

// alternatives expands "{a,b}" as a shell does. It returns nothing for a name without such a list.
func (p *planner) alternatives(named policy.Path) (all []policy.Path) {
	if !strings.Contains(named.Name, "{") {
		return nil
	}
	innermost := regexp.MustCompile(`\{[^{}]*,[^{}]*\}`)
	for names := []string{named.Name}; len(names) > 0; names = names[1:] {
		name := names[0]
		at := innermost.FindStringIndex(name)
		switch {
		case len(all)+len(names) > maxMatches:
			p.refuse(named.At, code.TooLarge, "", "%s stands for more than %d patterns", named.Name, maxMatches)
			return nil
		case at != nil:
			for choice := range strings.SplitSeq(name[at[0]+1:at[1]-1], ",") {
				names = append(names, name[:at[0]]+choice+name[at[1]:])
			}
		case name != named.Name:
			all = append(all, policy.Path{Name: name, Optional: true, At: named.At})
		}
	}
	return all
}

// sourcesOf returns the host's paths that are shown at name, which is a path inside.
func (p *planner) sourcesOf(name string) (sources []string) {
	name = p.expand(name)
	files := p.Filesystem
	for _, moved := range slices.Concat(files.Read, files.Write, files.Overlay) {
		if target := p.expand(moved.Target); target != "" && target != "/" && pathname.Within(name, target) {
			sources = append(sources, moved.Name+name[len(target):])
		}
	}
	return sources
}
