package toolchain

import (
	"cmp"
	iofs "io/fs"
	"path"
	"slices"
	"strings"
)

// Caller is the user whose toolchains are looked for.
type Caller struct {
	Home, Dir string
	// Environ holds NAME=VALUE pairs.
	Environ []string
	// Sudo says that the variables may be sudo's rather than the caller's own.
	Sudo bool
	// Hidden has the paths that the policy hides, as it names them. No settings are copied from there.
	Hidden []string
}

func (c Caller) getenv(name string) string {
	for _, entry := range slices.Backward(c.Environ) {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}

// searchPath returns the folders in PATH, and whether that is the list which sudo puts in its place.
func (c Caller) searchPath() (dirs []string, replaced bool) {
	const secure = "/usr/local/sbin /usr/local/bin /usr/sbin /usr/bin /sbin /bin /snap/bin /var/lib/snapd/snap/bin"
	replaced = c.Sudo
	for dir := range strings.SplitSeq(c.getenv("PATH"), ":") {
		if path.IsAbs(dir) {
			dirs = append(dirs, path.Clean(dir))
			replaced = replaced && slices.Contains(strings.Fields(secure), dir)
		}
	}
	return dirs, replaced
}

// place returns the absolute path in a variable, or else the usual one.
func (c Caller) place(variable, usual string) string {
	if value := c.getenv(variable); path.IsAbs(value) {
		return path.Clean(value)
	}
	return usual
}

func (c Caller) configHome() string { return c.place("XDG_CONFIG_HOME", c.Home+"/.config") }
func (c Caller) cacheHome() string  { return c.place("XDG_CACHE_HOME", c.Home+"/.cache") }
func (c Caller) cargoHome() string  { return c.place("CARGO_HOME", c.Home+"/.cargo") }
func (c Caller) goEnvFile() string  { return c.place("GOENV", c.configHome()+"/go/env") }
func (c Caller) mavenFile() string  { return c.Home + "/.m2/settings.xml" }

func (c Caller) npmFile() string {
	return cmp.Or(c.place("NPM_CONFIG_USERCONFIG", ""), c.place("npm_config_userconfig", c.Home+"/.npmrc"))
}

// pipFiles and cargoFiles are in rising order of priority.
func (c Caller) pipFiles() []string {
	return []string{c.Home + "/.pip/pip.conf", c.configHome() + "/pip/pip.conf", c.place("PIP_CONFIG_FILE", "")}
}

func (c Caller) cargoFiles() []string {
	return []string{c.cargoHome() + "/config.toml", c.cargoHome() + "/config"}
}

// IndexFiles returns the caller's files that configure a package index in place of a preset's hosts.
func IndexFiles(root iofs.FS, c Caller, preset string) []string {
	var files []string
	var keys string
	switch preset {
	case "npm":
		files, keys = []string{c.npmFile()}, "registry"
	case "pypi":
		files, keys = c.pipFiles(), "*.index[_\\-]url"
	case "go":
		files, keys = []string{c.goEnvFile()}, "goproxy"
	case "crates":
		files, keys = c.cargoFiles(), "source.*.replace-with"
	case "maven":
		if len(readMavenSettings(host{root}.read(c.mavenFile())).Mirrors) > 0 {
			return []string{c.mavenFile()}
		}
	}
	return slices.DeleteFunc(files, func(name string) bool {
		return lastValue(withoutInlineTables(readSettings(host{root}.read(name))), keys) == ""
	})
}
