package warning

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sandbox/toolchain"
	"github.com/postern/postern/internal/sys/symlink"
	"github.com/postern/postern/internal/text/pathname"
	"github.com/postern/postern/internal/text/printable"
	"github.com/postern/postern/policy"
)

// Programs compares what a command's name means on the host and in the sandbox.
type Programs struct {
	Sandbox
	// Outside and Inside are the two search paths. Few commands need the second, which is slow to find.
	Outside []string
	Inside  func() []string
}

// These are the kernel's own limits.
const maxInterpreters = 4

// Differs warns if the command, or the interpreter that it asks env for, would be
// another program than outside, because the caller's is not visible.
func (p Programs) Differs(command string) []policy.Problem {
	if p.Installation || p.hasRoot() {
		return nil
	}
	name := command
	for depth := 0; depth <= maxInterpreters && name != ""; depth++ {
		inside := p.findInside(name)
		if inside == "" && depth == 0 {
			return nil // The start fails, and NotFound explains it.
		}
		outside := p.find(name, p.Outside)
		if outside != "" && outside != inside && p.withheld(outside) && !p.same(outside, inside) {
			subject := printable.Word(name)
			if depth > 0 {
				subject += ", the interpreter of " + printable.Word(command) + ","
			}
			return []policy.Problem{problem(code.ProgramDiffers, "to use yours: "+p.flagsFor(outside),
				"%s is %s inside the sandbox, as %s is not visible", subject, printable.Word(cmp.Or(inside, "missing")), printable.Word(outside))}
		}
		source, _ := p.Layout.HostPath(p.real(inside))
		name = p.interpreter(source)
	}
	return nil
}

// same reports whether two paths lead to one program. A venv's Python links to
// another Python, but has packages of its own.
func (p Programs) same(outside, inside string) bool {
	return inside != "" && p.real(outside) == p.real(inside) && !p.mode(path.Join(outside, "../../pyvenv.cfg")).IsRegular()
}

// withheld is false for a version manager's shim when --with shows the program behind it.
func (p Programs) withheld(program string) bool {
	if p.Layout.Shows(program) {
		return false
	}
	name, _ := toolchain.Owner(p.Host, p.Home, program)
	return !slices.Contains(p.Policy.With, name) || !p.leadsPath(name, program)
}

// leadsPath reports whether a file is in the installation that --with finds through the caller's PATH.
func (p Programs) leadsPath(name, file string) bool {
	programs := map[string][]string{"python": {"python3", "python"}, "rust": {"cargo"}}[name]
	for _, program := range append(programs, name) {
		if found := p.find(program, p.Outside); found != "" {
			_, prefix := toolchain.Owner(p.Host, p.Home, found)
			return pathname.Within(file, prefix) || path.Dir(file) == path.Dir(found)
		}
	}
	return false
}

// IsInside reports whether the sandbox's search path has a file of that name, executable or not.
func (p Programs) IsInside(name string) bool {
	if p.hasRoot() {
		return p.findInRoot(name) != ""
	}
	return slices.ContainsFunc(candidates(name, p.Inside()), p.Layout.Shows)
}

// onHost returns where the caller's shell would find a command, or "".
func (p Programs) onHost(command string) string {
	if path.IsAbs(command) || !strings.Contains(command, "/") {
		return p.find(command, slices.Concat(p.Outside, p.Inside()))
	}
	dir := p.Dir
	if p.Policy.Filesystem.Workdir.Name != "" {
		dir, _ = p.Layout.HostPath(p.Layout.Workdir)
	}
	return p.find(path.Join(cmp.Or(dir, p.Dir), command), nil)
}

// NotFound explains why the kernel found no program to execute.
func (p Programs) NotFound(command string) policy.Problem {
	if p.hasRoot() {
		return p.notFoundInRoot(command)
	}
	name, onHost := printable.Word(command), p.onHost(command)
	if onHost == "" || p.Installation {
		return problem(code.PathNotFound, "", "%s: command not found", command)
	}
	var folders []string
	if strings.Contains(command, "/") && !path.IsAbs(command) && p.startedAtHome() && !p.tooWide(p.Dir) {
		folders = []string{p.Dir}
	}
	needed, interpreter := p.flagsFor(onHost, folders...), p.interpreter(onHost)
	switch hint := "to make it visible: " + needed; {
	case needed != "" && p.findInside(command) == "":
		return problem(code.PathNotFound, hint,
			"%s is at %s on the host, which is not visible inside the sandbox", name, printable.Word(onHost))
	case interpreter != "" && p.find(interpreter, p.Outside) == "":
		return problem(code.PathNotFound, "", "%s needs the interpreter %s, which the host does not have", name, printable.Word(interpreter))
	case needed != "":
		return problem(code.PathNotFound, hint, "%s needs the interpreter %s, which is not inside the sandbox", name, printable.Word(interpreter))
	}
	hint := "the host has " + printable.Word(onHost) + ": check PATH, --workdir, and that its loader is visible"
	return problem(code.PathNotFound, hint, "%s: command not found", command)
}

// find returns the host's program for an absolute path, or for a name on a search path.
func (p Programs) find(name string, search []string) string {
	for _, candidate := range candidates(name, search) {
		if mode := p.mode(candidate); mode.IsRegular() && mode&0o111 != 0 {
			return candidate
		}
	}
	return ""
}

// findInside returns the path inside of the program that the sandbox has for a name, or "".
func (p Programs) findInside(name string) string {
	if strings.Contains(name, "/") && !path.IsAbs(name) {
		name = path.Join(p.Layout.Workdir, name)
	}
	var search []string
	if !path.IsAbs(name) {
		search = p.Inside()
	}
	for _, candidate := range candidates(name, search) {
		source, fromHost := p.Layout.HostPath(candidate)
		if !fromHost {
			source = candidate // It may be behind a link, as /bin is.
		}
		if p.find(source, nil) != "" && (source != candidate || p.Layout.Shows(candidate)) {
			return candidate
		}
	}
	return ""
}

func candidates(name string, search []string) (all []string) {
	if path.IsAbs(name) {
		return []string{name}
	}
	for _, dir := range search {
		if path.IsAbs(dir) && !strings.Contains(name, "/") {
			all = append(all, path.Join(dir, name))
		}
	}
	return all
}

// interpreter returns the path on a script's #! line, or the name that it gives to env.
func (p Programs) interpreter(script string) string {
	line, isScript := strings.CutPrefix(p.firstLine(script), "#!")
	words := strings.Fields(line)
	if !isScript || len(words) == 0 {
		return ""
	}
	if path.Base(words[0]) == "env" {
		for _, word := range words[1:] {
			if word[0] != '-' && !strings.Contains(word, "=") {
				return word
			}
		}
	}
	return words[0]
}

// flagsFor returns the flags that show these folders and a program, with the
// targets of its links and its interpreters.
func (p Programs) flagsFor(program string, folders ...string) string {
	var toolchains []string
	for depth := 0; depth <= maxInterpreters && program != ""; depth++ {
		for _, file := range p.linkChain(program) {
			if p.Layout.Shows(file) || slices.ContainsFunc(folders, func(folder string) bool { return pathname.Within(file, folder) }) {
				continue
			}
			name, prefix := toolchain.Owner(p.Host, p.Home, file)
			if name != "" && !slices.Contains(p.Policy.With, name) && p.leadsPath(name, file) {
				toolchains = appendNew(toolchains, name)
				break
			}
			switch dir := path.Dir(file); {
			case p.Layout.Shows(dir): // Only the link's target is missing, which comes next.
			case pathname.Within(file, prefix):
				folders = append(folders, prefix)
			case p.tooWide(dir):
				folders = append(folders, file)
			default:
				folders = append(folders, dir)
			}
		}
		program = p.find(p.interpreter(program), p.Outside)
	}
	return strings.TrimSpace(flags("--with", toolchains...) + " " + flags("--read", folders...))
}

// linkChain returns a file and each that it links to in turn.
func (p Programs) linkChain(file string) []string {
	chain := []string{file}
	for len(chain) <= symlink.Max {
		target, err := p.Host.ReadLink(file[1:])
		if err != nil {
			break
		}
		if !path.IsAbs(target) {
			target = p.real(path.Dir(file)) + "/" + target
		}
		file = path.Clean(target)
		chain = append(chain, file)
	}
	return chain
}
