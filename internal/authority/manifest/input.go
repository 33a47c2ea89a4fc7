package manifest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/policy"
)

// MaxInput is the size of the largest input that has a schema.
const MaxInput = document.MaxSize

func resolve(value any) (*jsonschema.Resolved, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	var schema jsonschema.Schema
	if err := json.Unmarshal(text, &schema); err != nil {
		return nil, err
	}
	if err := cmp.Or(checkKeywords(&schema), checkRefs(value, value, true)); err != nil {
		return nil, err
	}
	return schema.Resolve(nil)
}

// checkKeywords refuses what a validator would ignore, such as "requird".
func checkKeywords(s *jsonschema.Schema) error {
	if s == nil {
		return nil
	}
	for keyword := range s.Extra {
		if !strings.HasPrefix(keyword, "x-") {
			return fmt.Errorf("%q is no keyword, so it would check nothing", keyword)
		}
	}
	inner := []*jsonschema.Schema{s.Items, s.AdditionalProperties, s.Contains, s.PropertyNames, s.Not, s.If, s.Then, s.Else}
	for _, list := range [][]*jsonschema.Schema{s.PrefixItems, s.AllOf, s.AnyOf, s.OneOf} {
		inner = append(inner, list...)
	}
	for _, named := range []map[string]*jsonschema.Schema{s.Properties, s.PatternProperties, s.Defs, s.Definitions} {
		for _, schema := range named {
			inner = append(inner, schema)
		}
	}
	for _, schema := range inner {
		if err := checkKeywords(schema); err != nil {
			return err
		}
	}
	return nil
}

// CheckInput checks a call's whole stdin, if the manifest has a schema for it.
func (m *Manifest) CheckInput(input []byte) []policy.Problem {
	if m.schema == nil {
		return nil
	}
	refuse := func(format string, args ...any) []policy.Problem {
		return []policy.Problem{{Code: code.InvalidInput, Message: "the input " + fmt.Sprintf(format, args...)}}
	}
	if len(input) > MaxInput {
		return refuse("is over 8 MiB")
	}
	var value any
	if err := json.Unmarshal(input, &value); err != nil {
		return refuse("is not JSON: %v", err)
	}
	// With a key twice, the command's parser could pick the value that was not checked.
	if _, problems := document.Parse(input); len(problems) > 0 {
		return refuse("is refused at line %d: %s", problems[0].Line, problems[0].Message)
	}
	if err := m.schema.Validate(value); err != nil {
		return refuse("does not fit the package's schema: %.500s", err)
	}
	return nil
}
