package importer

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/internal/text/document"
)

// srtPaths are the source's four lists. There a denial covers all that is under
// it, while here the most specific path wins, so the overlaps have to be settled.
type srtPaths struct{ allowRead, allowWrite, denyRead, denyWrite []location }

func (c *converter) srtFiles(root, section, credentials *document.Node, more srtLists) {
	f, others := c.fields(section, "denyRead", "allowRead", "allowWrite", "denyWrite", "allowGitConfig", "disabled",
		"allowManagedReadPathsOnly")
	secretFiles, otherCredentials := c.srtCredentials(credentials)
	list := func(own, extra []setting) []location {
		for i, s := range own {
			if more.base != "" && strings.IndexAny(s.text, "/~") != 0 {
				own[i].text = more.base + "/" + s.text
			}
		}
		return c.locations(append(own, extra...))
	}
	p := srtPaths{
		allowRead:  list(c.settings(f["allowRead"]), nil),
		allowWrite: list(c.settings(f["allowWrite"]), more.allowWrite),
		denyRead:   list(append(c.settings(f["denyRead"]), secretFiles...), more.denyRead),
		denyWrite:  list(c.settings(f["denyWrite"]), more.denyWrite),
	}
	if section == nil && len(p.allowWrite)+len(p.denyRead) == 0 || c.tooLarge {
		return
	}
	if n := f["disabled"]; given(n) {
		c.warn(n, "disabled is not applied: postern always limits files, here by the lists beside it", "")
	}
	at := cmp.Or(section, root)
	if c.unknown(append(others, otherCredentials...), "every allowed path is left out") {
		p.allowRead, p.allowWrite = nil, nil
	} else {
		c.warn(at, "reads are closed: only the system folders and the paths named are visible",
			"add what else the command reads to filesystem.read")
	}
	// A pattern inside a writable folder adds nothing, and neither does a device that every sandbox has.
	writable := slices.Clone(p.allowWrite)
	covered := func(l location) bool {
		return l.pattern != "" && slices.ContainsFunc(writable, l.inFolder) || isOwnDevice(l.name)
	}
	p.allowRead = c.grantable(slices.DeleteFunc(p.allowRead, covered))
	p.allowWrite = c.grantable(slices.DeleteFunc(p.allowWrite, covered))
	for _, denials := range [][]location{p.denyRead, p.denyWrite} {
		for i, l := range denials {
			denials[i].pattern = filePattern(l.pattern)
		}
	}
	c.srtGrants(p)
	c.srtReadOnly(p, c.srtProtected(cmp.Or(f["allowWrite"], at), more.protected, given(f["allowGitConfig"])))
	c.srtHidden(p)
	c.dropNestedWrites(p)
	if c.Workdir == "" {
		return
	}
	l, ok := c.anchor(location{node: at}, ".")
	if ok && l.exists && slices.ContainsFunc(slices.Concat(c.write, c.read), l.inFolder) && !p.unreadable(l) {
		c.workdir = l.name
	}
}

// srtCredentials returns the files to hide, and the fields that it does not know.
func (c *converter) srtCredentials(section *document.Node) (files []setting, unknown []*document.Node) {
	f, unknown := c.fields(section, "files", "envVars", "allowPlaintextInject")
	for _, n := range document.Items(f["files"]) {
		file, _ := c.fields(n, "path", "mode")
		if file["path"] == nil {
			c.Missing(n, "path", "")
		}
		files = append(files, c.settings(file["path"])...)
		if mode, _ := c.Text(file["mode"]); mode == "mask" {
			c.warn(n, "the masked file is hidden: postern has placeholders only for variables", "use --secret NAME@HOST")
		}
	}
	for _, n := range document.Items(f["envVars"]) {
		variable, _ := c.fields(n, "mode")
		if mode, _ := c.Text(variable["mode"]); mode == "mask" {
			c.warn(n, "the masked variable is not passed", "to give the command a placeholder: --secret NAME@HOST")
		}
	}
	return files, unknown
}

// unreadable reports whether denyRead covers l. An allowRead at or inside a
// denied folder opens that part again, and so does an allowWrite inside it.
func (p srtPaths) unreadable(l location) bool {
	var read, write string
	for _, open := range p.allowRead {
		if len(open.real) > len(read) && l.inFolder(open) {
			read = open.real
		}
	}
	for _, open := range p.allowWrite {
		if len(open.real) > len(write) && l.inFolder(open) {
			write = open.real
		}
	}
	return slices.ContainsFunc(p.denyRead, func(denied location) bool {
		above := func(open string) bool { return open != "" && denied.covers(path.Dir(open)) }
		return denied.covers(l.real) && !above(read) && !above(write) && (denied.pattern != "" || read != denied.real)
	})
}

func (c *converter) srtGrants(p srtPaths) {
	for _, l := range p.allowWrite {
		switch {
		case p.unreadable(l):
			c.warn(l.node, document.Quote(l.name)+" is left out: denyRead covers it, and a writable path is readable",
				"to allow both, add it to filesystem.write")
		case slices.ContainsFunc(p.denyWrite, func(denied location) bool { return denied.covers(l.real) }):
			c.warn(l.node, document.Quote(l.name)+" is read-only: denyWrite covers it", "to allow writing, move it to filesystem.write")
			c.addRead(l)
		case l.name != "/tmp": // the sandbox has a writable one of its own
			l.optional = !l.exists // It may be meant as a file, and a run would make a folder.
			c.write = append(c.write, l)
		}
	}
	for _, l := range p.allowRead {
		switch {
		case p.unreadable(l):
			c.warn(l.node, document.Quote(l.name)+" is left out: a denyRead pattern matches it", "replace the pattern with paths")
		case l.name == "/tmp" && l.inside(p.allowWrite): // It would replace the sandbox's writable one.
		case !l.inside(c.write):
			c.addRead(l)
		case slices.ContainsFunc(c.write, func(w location) bool { return w.real == l.real }):
		case slices.ContainsFunc(p.denyRead, func(denied location) bool { return denied.covers(l.real) && denied.inside(c.write) }):
			c.addRead(l) // or it would be hidden with the folder above it
		}
	}
}

// dropNestedWrites removes each writable path that one above it already covers. As a mount of its
// own it could not be removed or renamed, and inside a protected folder it would stay writable.
func (c *converter) dropNestedWrites(p srtPaths) {
	all := slices.Clone(c.write)
	c.write = slices.DeleteFunc(c.write, func(l location) bool {
		outer := slices.DeleteFunc(slices.Clone(all), func(w location) bool { return w.real == l.real || !l.inFolder(w) })
		return len(outer) > 0 && !slices.ContainsFunc(p.denyRead, func(denied location) bool {
			return denied.covers(l.real) && denied.overlaps(outer) && (denied.pattern != "" || denied.inside(outer))
		})
	})
}

// srtReadOnly applies denyWrite, and keeps the protected files read-only.
func (c *converter) srtReadOnly(p srtPaths, protected []location) {
	for _, l := range append(protected, p.denyWrite...) {
		switch {
		case l.pattern != "":
			if l.overlaps(c.write) {
				c.addRead(l)
				c.warnOfPattern(l)
			}
		case l.inside(c.write):
			if !p.unreadable(l) {
				c.addRead(l)
			}
			if !l.exists {
				c.warn(l.node, document.Quote(l.name)+" does not exist, so the command can create it: only later runs protect it",
					"create it before the run")
			}
		}
	}
}

func (c *converter) srtHidden(p srtPaths) {
	for _, l := range p.denyRead {
		switch {
		case l.pattern != "":
			c.hide = append(c.hide, l)
			// A pattern is matched only inside named paths, and the system folders are visible without being named.
			if l.exists && inSystemFolder(l.real) && !l.inside(c.write) && !p.unreadable(l) {
				c.addRead(location{node: l.node, name: l.name, real: l.real, exists: true})
			}
			if l.real == "/" {
				c.warn(l.node, "the pattern "+document.Quote(l.String())+" is not matched in the system folders",
					"add single paths to filesystem.hide")
			}
			if l.overlaps(c.write) || l.overlaps(c.read) {
				c.warnOfPattern(l)
			}
		case fresh(l.real):
			c.warn(l.node, document.Quote(l.name)+" cannot be hidden: the system folders and a fresh /proc and /dev stay visible",
				"add single paths to filesystem.hide")
		case p.unreadable(l):
			c.hide = append(c.hide, l)
		}
	}
}

func (c *converter) warnOfPattern(l location) {
	c.warn(l.node, "the pattern "+document.Quote(l.String())+" covers only the files that exist when a run starts", "")
}

func isOwnDevice(name string) bool {
	device, found := strings.CutPrefix(name, "/dev/")
	return found && slices.Contains(strings.Fields("null zero full random urandom tty stdin stdout stderr shm"), device)
}

func inSystemFolder(name string) bool {
	top, _, _ := strings.Cut(strings.TrimPrefix(name, "/"), "/")
	return slices.Contains([]string{"usr", "etc", "opt", "bin", "sbin", "nix"}, top) || strings.HasPrefix(top, "lib")
}

// srtProtected returns the files that srt keeps read-only by default, because
// programs outside the sandbox run what they say.
func (c *converter) srtProtected(at *document.Node, more string, gitConfig bool) []location {
	if len(c.write) == 0 {
		return nil
	}
	c.warn(at, "the source also protects shell, git and editor settings: only those now at the top of a writable path stay read-only",
		"add any others to filesystem.read")
	protected := strings.Fields(".bashrc .bash_profile .zshrc .zprofile .profile .gitconfig .gitmodules .ripgreprc .mcp.json" +
		" .vscode .idea .claude/commands .claude/agents .git/hooks " + more)
	if !gitConfig {
		protected = append(protected, ".git/config")
	}
	var all []location
	for _, folder := range c.write {
		for _, name := range protected {
			if l, ok := c.anchor(location{node: folder.node}, folder.name+"/"+name); ok && l.exists {
				all = append(all, l)
			}
		}
	}
	return all
}
