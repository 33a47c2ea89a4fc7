// Package toolchain finds the caller's compilers and runtimes, and says what a sandbox needs
// to use them. It only reads the host, through an [io/fs.FS], and runs no program.
package toolchain

import (
	"cmp"
	iofs "io/fs"
	"path"
	"slices"
	"strings"
)

// Owner returns the toolchain that a file of the host belongs to, by its name in --with, and the
// prefix that holds it. For a program of no known toolchain, name is empty, and prefix is the folder
// above its bin, or else the program's folder, or else the program: the first that may be shown whole.
func Owner(root iofs.FS, home, file string) (name, prefix string) {
	h := host{root}
	resolved := cmp.Or(h.real(file), file)
	for _, start := range []string{file, resolved} {
		for dir := path.Dir(start); h.mayBePrefix(home, dir); dir = path.Dir(dir) {
			if name := h.toolchainAt(dir); name != "" {
				return name, dir
			}
		}
	}
	dir := path.Dir(resolved)
	if base := path.Base(dir); (base == "bin" || base == "sbin") && h.mayBePrefix(home, path.Dir(dir)) {
		return "", path.Dir(dir)
	}
	if h.mayBePrefix(home, dir) {
		return "", dir
	}
	return "", resolved
}

// toolchainAt names the toolchain that is installed in dir, if any is.
func (h host) toolchainAt(dir string) string {
	for _, name := range []string{"python", "node", "go", "rust", "java", "git"} {
		if h.installs(name, dir) {
			return name
		}
	}
	return ""
}

// installs reports whether dir has the files of an installation of the toolchain.
func (h host) installs(name, dir string) bool {
	// A marker behind a link says nothing about dir itself.
	resolved := h.real(dir)
	has := func(names ...string) bool {
		return !slices.ContainsFunc(names, func(name string) bool { return !within(h.real(dir+"/"+name), resolved) })
	}
	switch name {
	case "python":
		hasLibrary := func(lib string) bool { return has("bin", "lib/"+path.Base(lib)+"/os.py") }
		return has("pyvenv.cfg", "bin") || has("conda-meta", "bin/python") || has("shims", "versions") && h.isPyenv(dir) ||
			slices.ContainsFunc(h.list(dir+"/lib", "p*3*"), hasLibrary)
	case "node":
		return has("bin/node") && (has("include/node") || has("lib/node_modules"))
	case "go":
		return has("bin/go", "pkg/tool")
	case "rust":
		// The proxies of rustup count without Cargo's home above them, which holds credentials.
		return has("bin/rustc", "lib/rustlib") || has("toolchains", "settings.toml") || path.Base(dir) == "bin" && has("rustup")
	case "java":
		return has("bin/java", "release") || has("bin/mvn", "boot") || has("bin/gradle", "lib/plugins")
	case "git":
		return has("bin/git", "libexec/git-core")
	}
	return false
}

// isPyenv tells pyenv's root from those of rbenv and nodenv, which have the same folders.
func (h host) isPyenv(dir string) bool {
	return strings.Contains(h.read(dir+"/shims/python3")+h.read(dir+"/shims/python"), "PYENV_ROOT")
}

// mayBePrefix refuses the folders that hold much besides one installation.
func (h host) mayBePrefix(home, dir string) bool {
	if !path.IsAbs(dir) || slices.Contains([]string{"/", "/home", "/root", "/tmp", "/var", "/var/tmp", "/usr", "/usr/local"}, dir) {
		return false
	}
	for _, home := range []string{home, h.real(home)} {
		for _, shared := range []string{"/.local/share", "/.local/state", "/.config", "/.cache"} {
			if home != "" && (within(home+shared, dir) || within(h.real(home+shared), dir)) {
				return false
			}
		}
		if home != "" && HoldsCredentials(home, dir) {
			return false
		}
	}
	return path.Dir(dir) != "/home" || within(dir, "/home/linuxbrew")
}
