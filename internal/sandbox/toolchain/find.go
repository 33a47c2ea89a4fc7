package toolchain

import (
	"fmt"
	iofs "io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sys/symlink"
	"github.com/postern/postern/policy"
)

// Needs is what a sandbox needs to use some toolchains.
type Needs struct {
	// Read has the paths to show read-only.
	Read   []Place
	Caches []Cache
	// Path has folders for PATH, and Env the other variables.
	Path []string
	Env  map[string]string
	// Files are settings to create. A name that starts with "~/" is in the command's home.
	Files map[string]string
	// Covers replace files below Read that may hold credentials.
	Covers map[string]string
	// Unrecognised has the programs that work only if the policy shows them.
	Unrecognised []Program
	// VersionFile is the .python-version that applies to the caller's folder, and Version its meaning for pyenv.
	VersionFile, Version string
}

// Place is a path, and where it led when it was checked.
type Place struct{ Name, Real string }

// Cache is a folder that the toolchain writes to. Its Real is empty if the host's cannot be used.
type Cache struct {
	Place
	// Variable, if set, tells the toolchain where the cache is, and Value is what says that it is at Name.
	Variable, Value string
}

// Program is an executable that PATH leads to.
type Program struct {
	Place
	Toolchain string
}

// Refusal says why the program is not shown, and what to do.
func (p Program) Refusal() policy.Problem {
	message := fmt.Sprintf("%s is not part of a %s installation that postern recognises", p.Name, p.Toolchain)
	if p.Real != p.Name {
		message += ": it leads to " + p.Real
	}
	hint := "put the installation's own bin folder first in PATH, or show the program and what it needs with --read"
	return policy.Problem{Place: policy.Place{Path: "/with"}, Code: code.PathNotFound, Message: message, Hint: hint}
}

type finder struct {
	host
	Caller
	Needs
	// name is the toolchain that is being looked for.
	name string
}

// Find looks for the named toolchains on root, which is the host's root as the caller sees it.
func Find(root iofs.FS, caller Caller, names []string) (Needs, []policy.Problem) {
	f := &finder{host: host{root}, Caller: caller}
	f.Env, f.Files, f.Covers = map[string]string{}, map[string]string{}, map[string]string{}
	finders := map[string]func() bool{
		"git": f.git, "go": f.golang, "node": f.node, "python": f.python, "rust": f.rust, "java": f.java,
	}
	var problems []policy.Problem
	for _, name := range names {
		f.name = name
		if find := finders[name]; find != nil && find() {
			continue
		}
		hint := "install it and put its bin folder in PATH, or leave it out of --with"
		if _, replaced := f.searchPath(); replaced {
			hint = `sudo has replaced PATH: pass yours with sudo env "PATH=$PATH" postern`
		}
		problems = append(problems, policy.Problem{
			Place: policy.Place{Path: "/with"}, Code: code.PathNotFound, Hint: hint,
			Message: fmt.Sprintf("the toolchain %s was not found in PATH", name),
		})
	}
	return f.Needs, problems
}

// inSystem reports whether a path without links is visible in every sandbox.
func inSystem(resolved string) bool {
	return within(resolved, "/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib64", "/nix/store")
}

// lookUp returns the first program with one of the names. The usual folders count only if sudo has replaced PATH.
func (f *finder) lookUp(usual []string, names ...string) string {
	dirs, replaced := f.searchPath()
	if replaced {
		dirs = slices.Concat(usual, []string{f.Home + "/.local/bin", f.Home + "/bin"}, dirs)
	}
	for _, dir := range dirs {
		for _, name := range names {
			if f.isProgram(dir + "/" + name) {
				return dir + "/" + name
			}
		}
	}
	return ""
}

// use shows a program with the installation that it leads to, and returns that one's prefix.
// Any link may be an earlier run's work, so nothing is shown that is not a recognised installation.
func (f *finder) use(program string) (prefix string) {
	resolved := f.real(program)
	if resolved == "" {
		return ""
	}
	prefix = f.installationOf(resolved)
	if prefix == "" && !inSystem(resolved) {
		f.Unrecognised = append(f.Unrecognised, Program{Place{program, resolved}, f.name})
		return ""
	}
	f.showPrefix(prefix)
	// Conda and Homebrew keep a program's libraries in a prefix that is shared with others.
	for dir := path.Dir(resolved); f.mayBePrefix(f.Home, dir); dir = path.Dir(dir) {
		if f.isShared(dir, path.Base(program)) {
			f.showPrefix(dir)
			break
		}
	}
	f.show(program)
	f.addToPath(path.Dir(program))
	return prefix
}

// installationOf returns the nearest installation above a path without links. A venv
// is none, as it may be someone's project too, and nothing has a reason to link into one.
func (f *finder) installationOf(resolved string) string {
	for dir := path.Dir(resolved); f.mayBePrefix(f.Home, dir); dir = path.Dir(dir) {
		if (f.installs(f.name, dir) || f.isShared(dir, path.Base(resolved))) && !f.isFile(dir+"/pyvenv.cfg") && !f.isWorkspace(dir) {
			return dir
		}
	}
	return ""
}

func (f *finder) isShared(dir, program string) bool {
	return (f.isDir(dir+"/conda-meta") || f.isDir(dir+"/Cellar")) && within(f.real(dir+"/bin/"+program), dir)
}

// isWorkspace reports whether dir holds the caller's folder. An earlier run could have made
// that look like an installation, to see what was hidden in it.
func (f *finder) isWorkspace(dir string) bool { return within(f.real(f.Dir), dir) }

func (f *finder) show(name string) {
	if place := (Place{name, f.real(name)}); place.Real != "" && !slices.Contains(f.Read, place) {
		f.Read = append(f.Read, place)
	}
}

// condaFiles can hold the URLs of channels, with their tokens.
const condaFiles = ".condarc condarc .mambarc pkgs/urls pkgs/urls.txt"

// showPrefix shows an installation, without the credentials in its own settings.
func (f *finder) showPrefix(prefix string) {
	if prefix == "" {
		return
	}
	f.show(prefix)
	resolved := f.real(prefix)
	for _, dir := range slices.Concat([]string{resolved}, f.list(resolved+"/versions", "*"), f.list(resolved+"/envs", "*")) {
		filters := map[string]func(string) string{
			"pip.conf":          func(text string) string { return writeSettings(readSettings(text), pipKeys) },
			"etc/npmrc":         func(text string) string { return writeSettings(readSettings(text), npmKeys) },
			"conf/settings.xml": func(text string) string { return readMavenSettings(text).String() },
			"conda-meta/state":  func(string) string { return "{}\n" }, // the variables from conda env config vars
		}
		for _, name := range slices.Concat(strings.Fields(condaFiles), f.list(dir+"/condarc.d", "*")) {
			filters[strings.TrimPrefix(name, dir+"/")] = func(string) string { return "" }
		}
		for name, filter := range filters {
			if name := dir + "/" + name; f.real(name) == name && f.isFile(name) {
				f.Covers[name] = filter(f.read(name))
			}
		}
	}
}

// showInstallations shows those of dirs that are installations of the toolchain, or links to one.
func (f *finder) showInstallations(dirs ...string) (found bool) {
	for _, dir := range dirs {
		if resolved := f.real(dir); resolved != "" && f.installationOf(resolved+"/bin") == resolved {
			f.showPrefix(dir)
			found = true
		}
	}
	return found
}

func (f *finder) addToPath(dir string) {
	if !slices.Contains(f.Path, dir) {
		f.Path = append(f.Path, dir)
	}
}

// trusted returns where a folder that has no marks to recognise it by leads, or "" if it may not be shown.
// The only links that it follows are in the home folder itself or above: a run that can write there needs no link.
func (f *finder) trusted(dir string) string {
	resolved, links := f.resolve(dir)
	planted := func(link symlink.Link) bool {
		return !within(f.Home, path.Dir(link.At)) && !within(f.real(f.Home), path.Dir(link.At))
	}
	if !f.isDir(resolved) || !f.mayBePrefix(f.Home, resolved) || slices.ContainsFunc(links, planted) {
		return ""
	}
	return resolved
}

// cache adds the folder below dir. The variable, if there is one, names dir.
func (f *finder) cache(variable, dir, below string) {
	name := path.Join(dir, below)
	f.Caches = append(f.Caches, Cache{Place{name, f.trusted(name)}, variable, dir})
}

// pass copies the caller's variables, without the credentials in their URLs.
func (f *finder) pass(names string) {
	for name := range strings.FieldsSeq(names) {
		if value := f.getenv(name); value != "" {
			f.Env[name] = withoutCredentials(value)
		}
	}
}

// passAuthorities shows a file of certificates, and names it in the variable.
func (f *finder) passAuthorities(variable, configured string) {
	name := f.place(variable, f.expand(configured))
	if text := f.read(name); strings.Contains(text, "BEGIN CERTIFICATE") && !strings.Contains(text, "PRIVATE KEY") {
		f.show(name)
		f.Env[variable] = name
	}
}

func (f *finder) expand(name string) string {
	if rest, found := strings.CutPrefix(name, "~/"); found {
		return path.Join(f.Home, rest)
	}
	return name
}

func (f *finder) settings(files ...string) (all []setting) {
	for _, name := range files {
		all = append(all, readSettings(f.readUnlessHidden(name))...)
	}
	return all
}

func (f *finder) readUnlessHidden(name string) string {
	for _, hidden := range f.Hidden {
		if hidden == "~" {
			hidden = f.Home
		}
		if within(f.real(name), f.real(relativeTo(f.Dir, f.expand(hidden)))) {
			return ""
		}
	}
	return f.read(name)
}

func (f *finder) create(name, text string) {
	if text != "" {
		f.Files[name] = text
	}
}

// newest returns the bin folders of the installations in dir that match pattern, the highest version first.
func (f *finder) newest(dir, pattern string) []string {
	numbers := func(name string) (all []int) {
		for digits := range strings.FieldsFuncSeq(path.Base(name), func(c rune) bool { return c < '0' || c > '9' }) {
			n, _ := strconv.Atoi(digits)
			all = append(all, n)
		}
		return all
	}
	found := f.list(dir, pattern)
	slices.SortStableFunc(found, func(a, b string) int { return slices.Compare(numbers(b), numbers(a)) })
	for n := range found {
		found[n] += "/bin"
	}
	return found
}

// binOf returns the bin folder of the prefix in a variable, as a list of one or none.
func (f *finder) binOf(variable string) []string {
	if prefix := f.place(variable, ""); prefix != "" {
		return []string{prefix + "/bin"}
	}
	return nil
}
