package server

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/netip"
	"reflect"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/postern/postern/internal/authoring/schema"
	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

const componentsPath = "#/components/schemas/"

// components collects the named schemas of the OpenAPI document: those that
// `postern schema` prints, in lower case, and one for each struct of a route.
type components struct {
	schemas object
	// known has the types whose schema does not come from their Go fields.
	known map[reflect.Type]*jsonschema.Schema
	err   error
}

func ref(name string) *jsonschema.Schema { return &jsonschema.Schema{Ref: componentsPath + name} }

func newComponents() *components {
	c := &components{schemas: object{}, known: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[json.RawMessage](): {},
		reflect.TypeFor[[]byte]():          {Type: "string", ContentEncoding: "base64"},
		reflect.TypeFor[netip.Addr]():      {Type: "string"},
		reflect.TypeFor[nonEmpty]():        {Type: "string", MinLength: new(1)},
		reflect.TypeFor[policy.Policy]():   {Type: "object", Ref: componentsPath + "policy"},
		reflect.TypeFor[policy.Problem]():  ref("result/$defs/problem"),
		reflect.TypeFor[runner.Result]():   {Type: "object", Ref: componentsPath + "result"},

		reflect.TypeOf(service.Installation{}.Additions): {Type: "array", Items: ref("policy/$defs/grant")},
	}}
	for _, kind := range schema.Kinds() {
		text, _ := schema.Of(kind)
		var parts map[string]json.RawMessage
		c.fail(json.Unmarshal(bytes.ReplaceAll(text, []byte(`"#/`), []byte(`"`+componentsPath+kind+"/")), &parts))
		delete(parts, "$schema") // only the root of a resource may have it
		c.schemas[kind] = parts
	}
	call := c.infer(reflect.TypeOf(service.CallRecord{}.Summary()))
	call.Description, call.AdditionalProperties = "Unless the call was lost, it has the other fields of its result too.", nil
	call.Properties["id"], call.Properties["time"] = &jsonschema.Schema{Type: "integer"}, &jsonschema.Schema{Type: "string"}
	call.Required = append(call.Required, "id", "time")
	c.known[reflect.TypeFor[service.CallRecord]()] = call
	return c
}

func (c *components) fail(err error) { c.err = errors.Join(c.err, err) }

func (c *components) infer(t reflect.Type) *jsonschema.Schema {
	inferred, err := jsonschema.ForType(t, &jsonschema.ForOptions{TypeSchemas: c.known})
	if err != nil {
		c.fail(err)
		return &jsonschema.Schema{Properties: map[string]*jsonschema.Schema{}}
	}
	if t.Kind() == reflect.Struct {
		// The fields of an embedded pointer are absent if that is nil.
		for _, field := range jsonFields(t) {
			if _, err := reflect.Zero(t).FieldByIndexErr(field.Index); err != nil {
				inferred.Required = slices.DeleteFunc(inferred.Required, func(name string) bool { return name == field.name })
			}
		}
	}
	return inferred
}

// of returns the schema for a value's type.
func (c *components) of(value any) *jsonschema.Schema {
	if kinds, ok := value.(either); ok {
		choice := &jsonschema.Schema{}
		for _, kind := range kinds {
			choice.OneOf = append(choice.OneOf, c.of(kind))
		}
		return choice
	}
	t := reflect.TypeOf(value)
	if t.Kind() == reflect.Slice {
		return &jsonschema.Schema{Type: "array", Items: c.of(reflect.Zero(t.Elem()).Interface())}
	}
	return c.named(t, c.infer(t))
}

func (c *components) named(t reflect.Type, s *jsonschema.Schema) *jsonschema.Schema {
	if t.Name() == "" || s.Ref != "" {
		return s
	}
	name := capitalise(t.Name())
	c.schemas[name] = s
	return ref(name)
}

// request is of for a body, whose documents are objects or the text of a file.
func (c *components) request(value any) *jsonschema.Schema {
	t := reflect.TypeOf(value)
	s := c.infer(t)
	for _, field := range jsonFields(t) {
		kind := "policy"
		if field.name == "manifest" {
			kind = "package"
		}
		document := &jsonschema.Schema{AnyOf: []*jsonschema.Schema{ref(kind), {Type: "string", Description: "YAML or JSON."}}}
		switch field.Type {
		case reflect.TypeFor[json.RawMessage]():
			s.Properties[field.name] = document
		case reflect.TypeFor[[]json.RawMessage]():
			s.Properties[field.name] = &jsonschema.Schema{Type: "array", Items: document}
		}
	}
	return c.named(t, s)
}

func (c *components) streamLine() *jsonschema.Schema {
	output := c.infer(reflect.TypeFor[outputLine]())
	output.Properties["type"] = &jsonschema.Schema{Enum: []any{"output"}}
	output.Properties["stream"] = &jsonschema.Schema{Enum: []any{"stdout", "stderr"}}
	result := ref("result")
	result.Properties, result.Required = map[string]*jsonschema.Schema{"type": {Enum: []any{"result"}}}, []string{"type"}
	return &jsonschema.Schema{
		Description: "Each line is one of these, and the result is last.", OneOf: []*jsonschema.Schema{ref("event"), output, result},
	}
}
