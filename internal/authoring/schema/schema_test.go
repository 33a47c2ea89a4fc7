package schema

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"go.yaml.in/yaml/v3"

	"github.com/postern/postern/internal/authority/manifest"
	"github.com/postern/postern/internal/service/runlog"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

func load(t *testing.T, kind string) *jsonschema.Resolved {
	t.Helper()
	text, _ := Of(kind)
	var s jsonschema.Schema
	if err := json.Unmarshal(text, &s); err != nil {
		t.Fatal(err)
	}
	resolved, err := s.Resolve(nil)
	if err != nil {
		t.Fatal(err)
	}
	return resolved
}

func fits(t *testing.T, s *jsonschema.Resolved, text string) error {
	t.Helper()
	var value any
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return s.Validate(value)
}

// fields lists the paths of all properties below s, through references, lists and choices.
func fields(root, s *jsonschema.Schema, path string, found map[string]bool) {
	if s == nil {
		return
	}
	if s.Ref != "" {
		s = root.Defs[strings.TrimPrefix(s.Ref, "#/$defs/")]
	}
	for name, property := range s.Properties {
		found[path+"/"+name] = true
		fields(root, property, path+"/"+name, found)
	}
	for _, inner := range append(slices.Clip(s.AnyOf), s.Items) {
		fields(root, inner, path, found)
	}
}

func schemaFields(t *testing.T, kind string) []string {
	root, found := load(t, kind).Schema(), map[string]bool{}
	fields(root, root, "", found)
	return slices.Sorted(maps.Keys(found))
}

func typeFields(of reflect.Type, path string) (paths []string) {
	for of.Kind() == reflect.Slice || of.Kind() == reflect.Pointer {
		of = of.Elem()
	}
	if of.Kind() != reflect.Struct || of == reflect.TypeFor[time.Time]() {
		return nil
	}
	for _, field := range reflect.VisibleFields(of) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); field.IsExported() && !field.Anonymous && name != "-" {
			paths = append(append(paths, path+"/"+name), typeFields(field.Type, path+"/"+name)...)
		}
	}
	slices.Sort(paths)
	return paths
}

func TestResultAndEventSchemasHaveTheFieldsThatAreWritten(t *testing.T) {
	for kind, of := range map[string]reflect.Type{"result": reflect.TypeFor[runlog.Line](), "event": reflect.TypeFor[runner.Event]()} {
		if described, written := schemaFields(t, kind), typeFields(of, ""); !slices.Equal(described, written) {
			t.Errorf("%s:\nschema %v\ntype   %v", kind, described, written)
		}
	}
	for _, result := range []runner.Result{runner.Refusal("", policy.Problem{}), runner.Refusal("a").WithoutOutput()} {
		text, _ := json.Marshal(result)
		if err := fits(t, load(t, "result"), string(text)); err != nil {
			t.Error(err)
		}
	}
}

// parserFields asks the parser: its answer to an unknown field lists the known ones.
func parserFields(read func(policy.Source) []policy.Problem, path string) (paths []string) {
	text := "qqqqqqqqqqqq: 1"
	for _, name := range slices.Backward(strings.Split(path, "/")[1:]) {
		text = name + ": {" + text + "}"
	}
	for _, problem := range read(policy.Source{Data: []byte(text)}) {
		_, list, found := strings.Cut(problem.Message+problem.Hint, "the fields here are ")
		if problem.Code != "UNKNOWN_FIELD" || !found {
			continue
		}
		for name := range strings.SplitSeq(strings.Replace(list, " and ", ", ", 1), ", ") {
			paths = append(append(paths, path+"/"+name), parserFields(read, path+"/"+name)...)
		}
	}
	slices.Sort(paths)
	return paths
}

func TestPolicyAndPackageSchemasHaveTheFieldsThatAreRead(t *testing.T) {
	for kind, read := range map[string]func(policy.Source) []policy.Problem{
		"policy": func(source policy.Source) []policy.Problem {
			_, report := policy.Admit(policy.Input{File: &source})
			return report.Errors
		},
		"package": func(source policy.Source) []policy.Problem {
			_, problems := manifest.Read(source)
			_, report := policy.Admit(policy.Input{Package: &source})
			return append(problems, report.Errors...)
		},
	} {
		if described, parsed := schemaFields(t, kind), parserFields(read, ""); !slices.Equal(described, parsed) {
			t.Errorf("%s:\nschema %v\nparser %v", kind, described, parsed)
		}
	}
}

func TestPolicySchemaAgreesWithTheParser(t *testing.T) {
	texts := []string{
		"", "network:", "version: 2", "network: {access: open}", "network: {grants: a.example}", "network: {grants: [a.example, null]}",
		"network: {grants: [{ports: [1]}]}", "network: {grants: [{host: a.example, ports: []}]}",
		"network: {grants: [{host: a.example, ports: 0}]}",
		`network: {grants: [{host: a.example, ports: ["443", 1-2, "*", {from: 1, to: "2"}]}]}`,
		"network: {grants: [{host: a.example, ports: [{from: 1}]}]}",
		"network: {grants: [{host: a.example, id: Bad}]}", "network: {grants: [{host: a.example, binary: git}]}",
		"network: {deny: [{host: a.example, binary: /bin/git}]}",
		"limits: {timeout: 1h30m, grace: 0s, memory: 1.5GB, cpus: 0.5, pids: 9, scratch: 4096}",
		"limits: {timeout: 30}", "limits: {pids: 0}", "limits: {memory: lots}", "env: [A, B=1]", "env: {A: 1}",
		"secrets: [A=1]", "user: 1000",
	}
	examples, _ := filepath.Glob("../../../examples/policies/*.yaml")
	for _, name := range examples {
		text, _ := os.ReadFile(name)
		texts = append(texts, string(text))
	}
	s := load(t, "policy")
	for _, text := range texts {
		_, report := policy.Admit(policy.Input{File: &policy.Source{Data: []byte(text), Dir: "/"}})
		if err := fits(t, s, text); (err == nil) != report.Valid {
			t.Errorf("%s\nschema: %v\nparser: %v", text, err, report.Errors)
		}
	}
}
