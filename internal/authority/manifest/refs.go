package manifest

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
)

// mostApplications bounds how many schemas can apply to one value. Input is
// checked outside the sandbox's limits, and a few references can loop or multiply.
const mostApplications = 10_000

// checkRefs takes every object in the schema for a schema, which errs towards refusing.
func checkRefs(root, value any, top bool) error {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			if err := checkRefs(root, item, false); err != nil {
				return err
			}
		}
	case map[string]any:
		if _, err := applications(root, value, mostApplications); err != nil {
			return err
		}
		for key, field := range value {
			if _, isText := field.(string); isText && (key == "$dynamicRef" || key == "$id" && !top) {
				return fmt.Errorf("%s is not supported here: use $ref with a JSON Pointer", key)
			}
			if err := checkRefs(root, field, false); err != nil {
				return err
			}
		}
	}
	return nil
}

// applications follows the keywords that apply a schema to the same value, and
// returns what is left of the budget.
func applications(root, value any, budget int) (_ int, err error) {
	if budget--; budget < 0 {
		return 0, errors.New("its references go round in a circle, or multiply")
	}
	next, _ := value.([]any)
	if schema, ok := value.(map[string]any); ok {
		for _, keyword := range []string{"allOf", "anyOf", "oneOf", "not", "if", "then", "else"} {
			if inner, ok := schema[keyword]; ok {
				next = append(next, inner)
			}
		}
		for _, keyword := range []string{"dependentSchemas", "dependencies"} {
			named, _ := schema[keyword].(map[string]any)
			for _, inner := range named {
				next = append(next, inner)
			}
		}
		if ref, ok := schema["$ref"].(string); ok {
			target, err := follow(root, ref)
			if err != nil {
				return 0, err
			}
			next = append(next, target)
		}
	}
	for _, inner := range next {
		if budget, err = applications(root, inner, budget); err != nil {
			return 0, err
		}
	}
	return budget, nil
}

func follow(root any, ref string) (any, error) {
	pointer, err := url.PathUnescape(ref)
	parts := strings.Split(pointer, "/")
	if err != nil || parts[0] != "#" {
		return nil, fmt.Errorf("the $ref %q is not a pointer into this schema, such as #/$defs/name", ref)
	}
	for _, part := range parts[1:] {
		fields, _ := root.(map[string]any)
		items, _ := root.([]any)
		root = fields[strings.NewReplacer("~1", "/", "~0", "~").Replace(part)]
		if n, err := strconv.Atoi(part); err == nil && n >= 0 && n < len(items) {
			root = items[n]
		}
	}
	return root, nil
}
