package policy

import (
	"strings"
	"testing"
)

func admitFiles(file string, flags ...string) (*Policy, Report) {
	in := Input{File: &Source{Name: "p.yaml", Data: []byte(file), Dir: "/p"}, Dir: "/here"}
	for _, flag := range flags {
		name, value, _ := strings.Cut(flag, " ")
		in.Flags = append(in.Flags, Flag{name, value})
	}
	return Admit(in)
}

func TestFlagsAndFieldsForFilesMeanTheSame(t *testing.T) {
	for file, flags := range map[string][]string{
		"filesystem: {overlay: /here/w}":                                {"overlay w"},
		"filesystem: {read: [{path: /a:b, at: /x}]}":                    {"mount /a:b:/x"},
		"filesystem: {read: [{path: /a, at: ~/x}]}":                     {"mount /a:~/x/:ro"},
		"filesystem: {write: {path: /here, at: /x}}":                    {"mount .:/x:rw"},
		"filesystem: {overlay: [{path: /a, at: /x}], read: {path: /b}}": {"mount /a:/x:overlay", "read /b"},
		"filesystem: {hide: ['**/*.key', /here/*.pem]}":                 {"hide **/*.key", "hide *.pem"},
		"with: [node, Git]\npermit: perf":                               {"with git, node", "with git", "permit perf"},
		"env: ['CI_*']":                                                 {"env CI_*"},
		"secrets: [{name: A, optional: true}, {name: A}]":               {"secret A"},
		"network: {grants: [{preset: go}]}":                             {"allow proxy.golang.org", "allow sum.golang.org"},
		"network: {grants: [preset:go], deny: [preset: pypi]}":          {"allow preset:go", "deny pypi.org", "deny files.pythonhosted.org"},
		"network: {grants: [{host: preset, ports: 8080}]}":              {"allow preset:8080"},
	} {
		fromFile, fileReport := admitFiles(file)
		fromFlags, flagReport := admitFiles("", flags...)
		if !fileReport.Valid || !flagReport.Valid || fromFile.Digest() != fromFlags.Digest() {
			t.Errorf("%s: %+v, %+v", file, fileReport, flagReport)
		}
	}
}

func TestEachFieldForFilesCountsInTheDigestAndReadsBack(t *testing.T) {
	digests := map[string]string{}
	for _, file := range []string{
		"", "with: go", "permit: perf", "secrets: A", "secrets: {name: A, optional: true}", "filesystem: {read: a}",
		"filesystem: {overlay: a}", "filesystem: {read: {path: a, at: /a}}", "filesystem: {read: {path: a, optional: true}}",
	} {
		admitted, _ := admitFiles(file)
		written, _ := admitted.MarshalJSON()
		again, report := admitFiles(string(written))
		if other, seen := digests[admitted.Digest()]; seen || !report.Valid || again.Digest() != admitted.Digest() {
			t.Errorf("%q: the same as %q, or changed by %s: %+v", file, other, written, report)
		}
		digests[admitted.Digest()] = file
	}
}

func TestMistakesAboutFiles(t *testing.T) {
	for mistake, want := range map[string]string{
		"--mount src": "SRC:DST", "--mount src:work": "SRC:DST", "--mount :/work": "SRC:DST", "--mount a:/b:z": "SRC:DST",
		"--with ruby": "not one of git", "--with go,": "empty", "--permit all": "not one of user-namespaces",
		"--env *": "not the name", "--env A*=1": "not the name", "--allow preset:gems": "not one of npm",
		"filesystem: {read: {at: /x}}":              "path is required",
		"filesystem: {read: {path: a, at: x}}":      "not an absolute path",
		"filesystem: {hide: {path: a}}":             "single value",
		"secrets: {optional: true}":                 "name is required",
		"network: {grants: {preset: go, ports: 1}}": "unknown field",
	} {
		_, report := admitFiles(mistake)
		if flag, isFlag := strings.CutPrefix(mistake, "--"); isFlag {
			_, report = admitFiles("", flag)
		}
		if len(report.Errors) != 1 || !strings.Contains(report.Errors[0].Message, want) {
			t.Errorf("%s: want one error with %q, got %+v", mistake, want, report.Errors)
		}
	}
}

func TestPresetsAreExpandedBeforeCeilingsApply(t *testing.T) {
	for _, preset := range Presets() {
		flags := []Flag{{"allow", "preset:" + preset.Name}}
		under := func(grants ...string) Report {
			ceiling := Source{Data: []byte(`network: {grants: ["` + strings.Join(grants, `", "`) + `"]}`)}
			_, report := Admit(Input{Flags: flags, Ceilings: []Source{ceiling}})
			return report
		}
		if whole, part := under(preset.Grants...), under(preset.Grants[1:]...); !whole.Valid || len(whole.Warnings) > 0 || part.Valid {
			t.Errorf("%s: %+v, %+v", preset.Name, whole, part)
		}
	}
}
