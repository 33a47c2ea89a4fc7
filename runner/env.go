package runner

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sandbox/output"
	"github.com/postern/postern/policy"
)

const usualPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// nixosPath has the system's programs on NixOS, where the usual places have none.
const nixosPath = "/run/current-system/sw/bin"

// readEnvironment collects the variables that the policy names.
func (r *run) readEnvironment() error {
	r.env = map[string]string{}
	for _, entry := range r.Policy.Env {
		name, value, set := strings.Cut(entry, "=")
		if prefix, isPrefix := strings.CutSuffix(name, "*"); isPrefix {
			maps.Copy(r.env, r.variablesWith(prefix))
			continue
		}
		if !set {
			value, set = r.caller.LookupEnv(name)
		}
		if set {
			r.env[name] = value
		} else {
			r.warn(code.UnsetVariable, r.sudoHint(name), "%s is not set, so it is not passed", name)
		}
	}
	var refused problems
	secrets := map[string]string{}
	for _, name := range r.Policy.Secrets {
		value, set := r.env[name]
		if !set {
			value, _ = r.caller.LookupEnv(name)
		}
		if value == "" && slices.Contains(r.Policy.OptionalSecrets, name) {
			continue
		} else if value == "" {
			refused = append(refused, policy.Problem{
				Place: policy.Place{Path: "/secrets"}, Code: code.Required,
				Message: fmt.Sprintf("the secret %s is not set, or is empty", name), Hint: r.sudoHint(name),
			})
		}
		r.env[name], secrets[name] = value, value
	}
	for name, value := range r.env {
		if strings.ContainsRune(value, 0) {
			refused = append(refused, invalid("", "the value of %s has a NUL byte in it", name))
		}
	}
	refused = append(refused, r.withholdCredentials(secrets)...)
	for _, name := range output.TooShort(secrets) {
		r.warn(code.ShortSecret, "use a longer value, or pass it unmasked with --env",
			"the secret %s has fewer than %d bytes, so masking may corrupt unrelated output", name, output.DistinctLength)
	}
	r.secrets = output.NewSecrets(secrets)
	r.describeCommandLine()
	return refused.orNil()
}

// variablesWith returns the caller's variables whose names begin with prefix.
func (r *run) variablesWith(prefix string) map[string]string {
	found := map[string]string{}
	for _, entry := range r.caller.Environ {
		if name, value, ok := strings.Cut(entry, "="); ok && strings.HasPrefix(name, prefix) {
			found[name] = value
		}
	}
	return found
}

func (r *run) sudoHint(name string) string {
	if r.who.invoker.UID == os.Geteuid() {
		return ""
	}
	return "sudo drops most variables: use sudo --preserve-env=" + name
}

// environment is all that the command gets.
func (r *run) environment() []string {
	env := map[string]string{"PATH": r.searchPath(), "HOME": r.layout.Home, "USER": r.who.Name, "LANG": "C.UTF-8"}
	passed := []string{"TERM"}
	if r.hasRoot() {
		maps.Copy(env, r.root.variables()) // The root may not have the caller's locale.
	} else {
		passed = append(passed, "LANG", "LANGUAGE")
		maps.Copy(env, r.locale())
	}
	for _, name := range passed {
		if value, set := r.caller.LookupEnv(name); set {
			env[name] = value
		}
	}
	maps.Copy(env, r.toolchains.Env)
	maps.Copy(env, r.env)
	r.configureGit(env)
	var list []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		list = append(list, name+"="+r.credentials.Scrub(env[name]))
	}
	return list
}

// locale returns the caller's LC_ variables that the C library reads. Others can
// hold anything, as ssh passes all of that prefix.
func (r *run) locale() map[string]string {
	const categories = "ALL ADDRESS COLLATE CTYPE IDENTIFICATION MEASUREMENT MESSAGES MONETARY NAME NUMERIC PAPER TELEPHONE TIME"
	found := r.variablesWith("LC_")
	maps.DeleteFunc(found, func(name, _ string) bool { return !slices.Contains(strings.Fields(categories), name[len("LC_"):]) })
	return found
}

func (r *run) callersPath() []string {
	value, _ := r.caller.LookupEnv("PATH")
	return slices.DeleteFunc(filepath.SplitList(value), func(dir string) bool { return !filepath.IsAbs(dir) })
}

// searchPath keeps the order of the caller's PATH. A toolchain that was found elsewhere comes first.
func (r *run) searchPath() string {
	if r.hasRoot() {
		return cmp.Or(r.root.variables()["PATH"], usualPath)
	}
	callers, found := append(r.callersPath(), nixosPath), r.toolchains.Path
	first := slices.DeleteFunc(slices.Clone(found), func(dir string) bool { return slices.Contains(callers, dir) })
	visible := slices.DeleteFunc(callers, func(dir string) bool { return !slices.Contains(found, dir) && !r.layout.Shows(dir) })
	var dirs []string
	for _, dir := range slices.Concat(first, visible, filepath.SplitList(usualPath)) {
		if !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return strings.Join(dirs, ":")
}
