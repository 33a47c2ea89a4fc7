package manifest

import (
	"encoding/json"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/postern/postern/internal/text/document"
)

// This file checks the values of a schema's keywords. The validator takes some that
// are wrong, such as an unknown type, and then refuses every input or ignores the keyword.

func (r *reader) schema(n *document.Node) {
	if n.Kind == document.Bool {
		return
	}
	if n.Kind != document.Map {
		r.invalid(n, "", "a schema is an object, true or false")
		return
	}
	for _, keyword := range n.Children {
		r.keyword(keyword)
	}
}

func (r *reader) keyword(n *document.Node) {
	expect := func(fits bool, what string) {
		if !fits {
			r.invalid(n, "", "%s takes %s", n.Key, what)
		}
	}
	number, isNumber := numberIn(n)
	switch n.Key {
	case "type":
		r.types(n)
	case "items", "additionalItems", "unevaluatedItems", "additionalProperties", "unevaluatedProperties",
		"contains", "propertyNames", "contentSchema", "not", "if", "then", "else":
		if n.Key == "items" && n.Kind == document.List { // as in draft 7
			r.schemas(n)
		} else {
			r.schema(n)
		}
	case "prefixItems", "allOf", "anyOf", "oneOf":
		expect(n.Kind == document.List && len(n.Children) > 0, "a list of at least one schema")
		r.schemas(n)
	case "properties", "patternProperties", "dependentSchemas", "$defs", "definitions":
		expect(n.Kind == document.Map, "a schema for each name")
		r.schemas(n)
	case "dependencies", "dependentRequired":
		expect(n.Kind == document.Map, "an object")
		for _, needs := range n.Children {
			if !isNames(needs) {
				r.schema(needs)
			}
		}
	case "required":
		expect(isNames(n), "a list of names")
	case "enum":
		expect(n.Kind == document.List && len(n.Children) > 0, "a list of at least one value")
	case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum":
		expect(isNumber, "a number")
	case "multipleOf":
		expect(number > 0, "a number above 0")
	case "minLength", "maxLength", "minItems", "maxItems", "minContains", "maxContains", "minProperties", "maxProperties":
		expect(isNumber && number >= 0 && number == math.Trunc(number), "a whole number, 0 or more")
	case "uniqueItems":
		expect(n.Kind == document.Bool, "true or false")
	case "$ref":
		expect(n.Kind == document.String, "a pointer in quotes, such as '#/$defs/name'")
	case "$schema":
		known := []string{
			"https://json-schema.org/draft/2020-12/schema",
			"http://json-schema.org/draft-07/schema#", "https://json-schema.org/draft-07/schema#",
		}
		expect(slices.Contains(known, n.Text), known[0]+" or "+known[1])
	case "pattern":
		_, err := regexp.Compile(n.Text)
		expect(n.Kind == document.String && err == nil, "a regular expression in RE2's syntax")
	default:
		harmless := "const default examples title description deprecated readOnly writeOnly format contentEncoding contentMediaType " +
			"$comment $id $anchor $dynamicAnchor $vocabulary"
		if !strings.HasPrefix(n.Key, "x-") && !slices.Contains(strings.Fields(harmless), n.Key) {
			r.invalid(n, "", "%s is no keyword, so it would check nothing", document.Quote(n.Key))
		}
	}
}

func (r *reader) schemas(n *document.Node) {
	for _, inner := range n.Children {
		r.schema(inner)
	}
}

func (r *reader) types(n *document.Node) {
	const known = "object, array, string, number, integer, boolean, null"
	names := []*document.Node{n}
	if n.Kind == document.List && len(n.Children) > 0 {
		names = n.Children
	}
	for _, name := range names {
		if name.Kind != document.String || !slices.Contains(strings.Split(known, ", "), name.Text) {
			r.invalid(name, "the types are "+known+"; in YAML, put null in quotes", "%s is not a type", document.Quote(name.Text))
		}
	}
}

func isNames(n *document.Node) bool {
	notText := func(name *document.Node) bool { return name.Kind != document.String }
	return n.Kind == document.List && !slices.ContainsFunc(n.Children, notText)
}

func numberIn(n *document.Node) (number float64, ok bool) {
	text, err := json.Marshal(n.Value())
	ok = n.Kind == document.Number && err == nil && json.Unmarshal(text, &number) == nil
	return number, ok
}
