package toolchain

// This file has one method for each language. Each reports whether the toolchain was found.

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/internal/sys/symlink"
)

// The settings that are copied, as patterns for SECTION.KEY.
const (
	pipKeys = `*.index[_\-]url *.extra[_\-]index[_\-]url *.trusted[_\-]host *.no[_\-]index *.timeout *.require[_\-]virtualenv`
	npmKeys = `registry @*:registry strict-ssl ignore-scripts legacy-peer-deps engine-strict save-exact save-prefix
		audit fund update-notifier min-release-age`
	cargoKeys = `source.*.replace-with source.*.registry registries.*.index registries.*.protocol registry.default
		net.offline net.retry net.git-fetch-with-cli build.jobs`
	goVariables = `GONOPROXY GOPRIVATE GOSUMDB GONOSUMDB GOINSECURE GOFLAGS GOTOOLCHAIN GOEXPERIMENT CGO_ENABLED`
)

func (f *finder) golang() bool {
	usual := slices.Concat(f.binOf("GOROOT"), []string{f.Home + "/.local/go/bin", f.Home + "/.go/bin", f.Home + "/go/bin"},
		f.newest(f.Home+"/sdk", "go*"), []string{"/usr/local/go/bin"})
	program := f.lookUp(usual, "go")
	if program == "" {
		return false
	}
	f.use(program)
	saved := f.settings(f.goEnvFile())
	get := func(name string) string { return cmp.Or(f.getenv(name), lastValue(saved, strings.ToLower(name))) }
	for name := range strings.FieldsSeq(goVariables) {
		if value := get(name); value != "" {
			f.Env[name] = withoutCredentials(value)
		}
	}
	if proxies := get("GOPROXY"); proxies != "" {
		f.Env["GOPROXY"] = proxiesWithoutCredentials(proxies)
	}
	gopath, _, _ := strings.Cut(cmp.Or(get("GOPATH"), f.Home+"/go"), ":")
	f.cache("GOMODCACHE", cmp.Or(get("GOMODCACHE"), gopath+"/pkg/mod"), "")
	f.cache("GOCACHE", cmp.Or(get("GOCACHE"), f.cacheHome()+"/go-build"), "")
	// The programs from go install.
	dirs, replaced := f.searchPath()
	if tools := gopath + "/bin"; (replaced || slices.Contains(dirs, tools)) && f.trusted(tools) != "" {
		f.show(tools)
		f.addToPath(tools)
	}
	return true
}

func (f *finder) node() bool {
	usual := slices.Concat([]string{f.place("NVM_BIN", "")}, f.nvmDefault(),
		[]string{f.Home + "/.local/share/fnm/aliases/default/bin"}, f.newest(f.Home, "node-v*"))
	program := f.lookUp(slices.DeleteFunc(usual, func(dir string) bool { return dir == "" }), "node")
	if program == "" {
		return false
	}
	if prefix := f.use(program); prefix != "" && f.real(path.Dir(program)) != prefix+"/bin" {
		f.addToPath(prefix + "/bin") // for npm and npx, if only node has a link
	}
	saved := f.settings(f.npmFile())
	f.create("~/.npmrc", writeSettings(saved, npmKeys))
	f.pass("NPM_CONFIG_REGISTRY npm_config_registry COREPACK_NPM_REGISTRY")
	f.passAuthorities("NODE_EXTRA_CA_CERTS", lastValue(saved, "cafile"))
	cache := cmp.Or(f.getenv("npm_config_cache"), f.getenv("NPM_CONFIG_CACHE"), f.expand(lastValue(saved, "cache")), f.Home+"/.npm")
	// The logs beside it hold whole command lines.
	f.cache("npm_config_cache", cache, "_cacache")
	f.cache("COREPACK_HOME", f.place("COREPACK_HOME", f.cacheHome()+"/node/corepack"), "")
	return true
}

// nvmDefault returns the bin folders that nvm's default alias matches, the best first.
func (f *finder) nvmDefault() []string {
	root := f.place("NVM_DIR", f.Home+"/.nvm")
	if !f.isDir(root) {
		root = f.configHome() + "/nvm"
	}
	version := "default"
	for range symlink.Max { // an alias can name another
		version = cmp.Or(strings.TrimSpace(f.read(root+"/alias/"+version)), version)
	}
	versions, wanted := root+"/versions/node", "v"+strings.TrimPrefix(version, "v")
	if slices.Contains([]string{"default", "node", "stable"}, version) {
		return f.newest(versions, "v*")
	}
	return append(f.newest(versions, wanted), f.newest(versions, wanted+".*")...)
}

func (f *finder) python() bool {
	usual := slices.Concat(f.binOf("VIRTUAL_ENV"), f.binOf("CONDA_PREFIX"),
		[]string{f.Dir + "/.venv/bin", f.Dir + "/venv/bin", f.place("PYENV_ROOT", f.Home+"/.pyenv") + "/shims"})
	for _, conda := range []string{"miniforge3", "miniconda3", "anaconda3", "mambaforge", "micromamba"} {
		usual = append(usual, f.Home+"/"+conda+"/bin")
	}
	program := f.lookUp(usual, "python3", "python")
	if program == "" {
		return false
	}
	if venv := path.Dir(path.Dir(program)); f.isFile(venv + "/pyvenv.cfg") {
		f.useVenv(venv, program)
	} else {
		f.usePython(program)
	}
	saved := f.settings(f.pipFiles()...)
	f.create("~/.config/pip/pip.conf", writeSettings(saved, pipKeys))
	f.pass("PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_TRUSTED_HOST UV_INDEX_URL UV_DEFAULT_INDEX")
	f.passAuthorities("PIP_CERT", lastValue(saved, "*.cert"))
	f.passAuthorities("REQUESTS_CA_BUNDLE", "")
	f.cache("PIP_CACHE_DIR", f.place("PIP_CACHE_DIR", f.cacheHome()+"/pip"), "")
	return true
}

func (f *finder) useVenv(venv, program string) {
	resolved := f.real(venv)
	// A venv may be someone's project too, so a link that a run could have written must not lead to one.
	if f.trusted(venv) == "" || !f.installs("python", resolved) || f.isWorkspace(resolved) {
		f.Unrecognised = append(f.Unrecognised, Program{Place{venv, resolved}, f.name})
	} else {
		f.showPrefix(venv)
	}
	f.Env["VIRTUAL_ENV"] = venv
	f.addToPath(path.Dir(program))
	if !within(f.real(program), resolved) {
		f.use(program)
	}
	// Python finds its library from here, and for a venv of copies nothing else leads to it.
	if home := lastValue(readSettings(f.read(venv+"/pyvenv.cfg")), "home"); path.IsAbs(home) {
		f.showInstallations(path.Dir(path.Clean(home)))
	}
}

func (f *finder) usePython(program string) {
	prefix := f.use(program)
	switch {
	case prefix == "":
	case f.isDir(prefix + "/conda-meta"):
		f.Env["CONDA_PREFIX"] = prefix
	case f.isPyenv(prefix):
		f.showInstallations(f.list(prefix+"/versions", "*")...)
		f.pass("PYENV_VERSION")
		f.findVersionFile()
	}
	// The packages from pip install --user.
	for _, lib := range f.list(f.Home+"/.local/lib", "python3*") {
		if f.trusted(lib) != "" {
			f.show(lib)
		}
	}
}

func (f *finder) findVersionFile() {
	for dir := f.real(f.Dir); len(dir) > 1; dir = path.Dir(dir) {
		if name := dir + "/.python-version"; f.real(name) == name {
			var versions []string
			for line := range strings.Lines(f.read(name)) {
				if words := strings.Fields(line); len(words) > 0 && words[0][0] != '#' {
					versions = append(versions, words[0])
				}
			}
			f.VersionFile, f.Version = name, strings.Join(versions, ":")
			return
		}
	}
}

func (f *finder) rust() bool {
	program := f.lookUp([]string{f.cargoHome() + "/bin"}, "cargo", "rustc")
	if program == "" {
		return false
	}
	f.use(program)
	rustup := f.place("RUSTUP_HOME", f.Home+"/.rustup")
	if f.isProgram(path.Dir(f.real(program))+"/rustup") && f.showInstallations(rustup) {
		f.showInstallations(f.list(rustup+"/toolchains", "*")...)
		f.Env["RUSTUP_HOME"] = rustup
		f.pass("RUSTUP_TOOLCHAIN")
	}
	config := writeSettings(withoutInlineTables(f.settings(f.cargoFile())), cargoKeys)
	f.create("~/.cargo/config.toml", config)
	if f.cargoHome() != f.Home+"/.cargo" {
		f.create(f.cargoHome()+"/config.toml", config)
	}
	f.pass("RUSTFLAGS CARGO_NET_OFFLINE")
	f.passAuthorities("CARGO_HTTP_CAINFO", lastValue(f.settings(f.cargoFile()), "http.cainfo"))
	f.cache("CARGO_HOME", f.cargoHome(), "registry")
	f.cache("", f.cargoHome(), "git")
	return true
}

// cargoFile returns the one that Cargo reads.
func (f *finder) cargoFile() string {
	if files := f.cargoFiles(); f.isFile(files[1]) {
		return files[1]
	}
	return f.cargoFiles()[0]
}

func (f *finder) java() bool {
	sdkman := func(name string) []string { return []string{f.Home + "/.sdkman/candidates/" + name + "/current/bin"} }
	usual := slices.Concat(f.binOf("JAVA_HOME"), sdkman("java"), f.newest(f.Home+"/.jdks", "*"), f.newest(f.Home, "jdk*"))
	program := f.lookUp(usual, "java")
	// Maven and Gradle prefer JAVA_HOME to PATH.
	if home := f.place("JAVA_HOME", ""); f.showInstallations(home) {
		f.Env["JAVA_HOME"] = home
		program = cmp.Or(program, home+"/bin/java")
	}
	if program == "" {
		return false
	}
	if prefix := f.use(program); prefix != "" {
		f.Env["JAVA_HOME"] = cmp.Or(f.Env["JAVA_HOME"], prefix)
	}
	maven := f.lookUp(slices.Concat(f.binOf("MAVEN_HOME"), sdkman("maven"), f.newest(f.Home, "apache-maven-*")), "mvn")
	for _, tool := range []string{maven, f.lookUp(sdkman("gradle"), "gradle")} {
		if f.installationOf(f.real(tool)) != "" {
			f.use(tool)
		}
	}
	settings := readMavenSettings(f.readUnlessHidden(f.mavenFile()))
	repository := strings.ReplaceAll(strings.TrimSpace(settings.LocalRepository), "${user.home}", f.Home)
	if f.trusted(repository) == "" {
		repository, settings.LocalRepository = f.Home+"/.m2/repository", ""
	}
	if settings.XMLName.Local != "" {
		f.create("~/.m2/settings.xml", settings.String())
	}
	f.cache("", repository, "")
	for _, cache := range []string{".m2/wrapper", ".gradle/wrapper", ".gradle/caches/modules-2"} {
		f.cache("", f.Home, cache)
	}
	return true
}
