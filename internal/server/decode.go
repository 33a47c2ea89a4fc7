package server

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
)

// maxItems bounds each list and each map of a request, whose parts take more memory than their text.
const maxItems = 100_000

// decode reads a request's JSON body into the struct that into points to.
func decode(r *http.Request, into any) error {
	tooLarge := failure(http.StatusRequestEntityTooLarge, code.TooLarge,
		fmt.Sprintf("the request is larger than %d MiB", maxRequest>>20), "send long input with stdinOpen")
	if r.ContentLength > maxRequest {
		discard(r)
		return tooLarge
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, maxRequest+1))
	switch {
	case errors.As(err, new(statusError)):
		discard(r)
		return err
	case errors.Is(err, os.ErrDeadlineExceeded):
		return failure(http.StatusRequestTimeout, code.Syntax, fmt.Sprintf("the request did not arrive within %v", stallLimit), "")
	case err != nil:
		return failure(http.StatusBadRequest, code.Syntax, fmt.Sprintf("the request cannot be read: %v", err), "")
	case len(body) > maxRequest:
		return tooLarge
	}
	return unmarshal(body, into)
}

// discard reads a refused request, as many clients read no answer until they have sent all of it.
func discard(r *http.Request) {
	if r.Header.Get("Expect") == "" {
		_, _ = io.CopyN(io.Discard, r.Body, 8*maxRequest) // after an error net/http closes the connection
	}
}

// unmarshal differs from json.Unmarshal in refusing unknown and repeated fields, names in
// another case and text that is not UTF-8, and in saying where. A field that is null is absent.
func unmarshal(body []byte, into any) error {
	body = document.UTF8(body)
	if !utf8.Valid(body) {
		return badField("", code.Syntax, "the request is not UTF-8", "")
	}
	var whole json.RawMessage
	err := json.Unmarshal(body, &whole)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return badField("", code.Syntax, fmt.Sprintf("the request is not JSON: %v, at byte %d", err, syntax.Offset), "")
	}
	if at := loneSurrogate(body); at >= 0 {
		return badField("", code.Syntax, fmt.Sprintf("the request has %s, which is no character, at byte %d", body[at:at+escapeSize], at),
			"only input can be other than UTF-8, as stdinBase64")
	}
	return readValue(whole, reflect.ValueOf(into).Elem(), "")
}

const escapeSize = len(`\u0000`)

// loneSurrogate returns the offset in valid JSON of an escape that is half of a UTF-16 pair, or -1.
// Python writes one for each byte of a name that is not UTF-8, and json.Unmarshal would alter that name.
func loneSurrogate(text []byte) int {
	escapeAt := func(at int) rune {
		if !bytes.HasPrefix(text[at:], []byte(`\u`)) {
			return 0
		}
		unit, _ := strconv.ParseUint(string(text[at+2:at+escapeSize]), 16, 16) // text is valid
		return rune(unit)
	}
	for at := 0; at < len(text); at++ {
		if text[at] != '\\' {
			continue
		}
		if first := escapeAt(at); utf16.IsSurrogate(first) {
			if utf16.DecodeRune(first, escapeAt(at+escapeSize)) == utf8.RuneError {
				return at
			}
			at += escapeSize
		}
		at++ // The escaped character can be a backslash.
	}
	return -1
}

// readValue takes valid JSON.
func readValue(raw json.RawMessage, to reflect.Value, pointer string) error {
	_, custom := to.Addr().Interface().(json.Unmarshaler)
	switch kind := to.Kind(); {
	case raw[0] == 'n', raw[0] == '[' && to.Type() == reflect.TypeFor[[]byte](): // json.Unmarshal would take these.
	case kind == reflect.Pointer:
		to.Set(reflect.New(to.Type().Elem()))
		return readValue(raw, to.Elem(), pointer)
	case !custom && raw[0] == '{' && kind == reflect.Struct:
		return readStruct(raw, to, pointer)
	case !custom && raw[0] == '{' && kind == reflect.Map:
		to.Set(reflect.MakeMap(to.Type()))
		return eachPart(raw, pointer, func(key string, part json.RawMessage, pointer string) error {
			item := reflect.New(to.Type().Elem()).Elem()
			err := readValue(part, item, pointer)
			to.SetMapIndex(reflect.ValueOf(key), item)
			return err
		})
	case !custom && raw[0] == '[' && kind == reflect.Slice:
		to.Set(reflect.MakeSlice(to.Type(), 0, 0))
		return eachPart(raw, pointer, func(_ string, part json.RawMessage, pointer string) error {
			to.Set(reflect.Append(to, reflect.Zero(to.Type().Elem())))
			return readValue(part, to.Index(to.Len()-1), pointer)
		})
	default:
		err := json.Unmarshal(raw, to.Addr().Interface())
		if err == nil {
			return nil
		} else if _, wrongType := errors.AsType[*json.UnmarshalTypeError](err); !wrongType {
			return badField(pointer, code.InvalidValue, err.Error(), "")
		}
	}
	return badField(pointer, code.InvalidValue, fmt.Sprintf("expected %s, found %s", expected(to.Type()), found(raw)), "")
}

func readStruct(raw json.RawMessage, to reflect.Value, pointer string) error {
	var names []string
	var indexes [][]int
	for _, field := range reflect.VisibleFields(to.Type()) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			names, indexes = append(names, name), append(indexes, field.Index)
		}
	}
	return eachPart(raw, pointer, func(key string, part json.RawMessage, pointer string) error {
		n := slices.Index(names, key)
		if n < 0 {
			return badField(pointer, code.UnknownField, "unknown field "+document.Quote(key), listHint("fields", names))
		} else if part[0] == 'n' {
			return nil
		}
		return readValue(part, to.FieldByIndex(indexes[n]), pointer)
	})
}

// eachPart visits the fields of an object or the items of a list.
func eachPart(raw json.RawMessage, pointer string, visit func(key string, part json.RawMessage, pointer string) error) error {
	decoder, seen := json.NewDecoder(bytes.NewReader(raw)), map[string]bool{}
	_, _ = decoder.Token() // raw is valid, so nothing here fails
	for n := 0; decoder.More(); n++ {
		key := strconv.Itoa(n)
		if raw[0] == '{' {
			token, _ := decoder.Token()
			key, _ = token.(string)
		}
		at := pointer + "/" + escapePointer(key)
		switch {
		case n == maxItems:
			return badField(pointer, code.TooLarge, fmt.Sprintf("there are more than %d items", maxItems), "")
		case seen[key]:
			return badField(at, code.Syntax, "the field "+document.Quote(key)+" is given twice", "")
		}
		seen[key] = true
		var part json.RawMessage
		_ = decoder.Decode(&part)
		if err := visit(key, part, at); err != nil {
			return err
		}
	}
	return nil
}

func escapePointer(key string) string {
	return strings.ReplaceAll(strings.ReplaceAll(key, "~", "~0"), "/", "~1")
}

// found describes a value of the wrong type, so that 5 and "5" can be told apart.
func found(raw json.RawMessage) string {
	const longest = 40
	switch {
	case raw[0] == '{':
		return "an object"
	case raw[0] == '[':
		return "a list"
	case raw[0] == '"':
		return "a string"
	case len(raw) > longest:
		return "a long number"
	}
	return string(raw)
}

func expected(t reflect.Type) string {
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[json.RawMessage]():
		return "an object or a string"
	case kind == reflect.Struct, kind == reflect.Map:
		return "an object"
	case kind == reflect.String, t == reflect.TypeFor[[]byte]():
		return "a string"
	case kind == reflect.Slice:
		return "a list"
	case kind == reflect.Bool:
		return "true or false"
	case kind == reflect.Float64:
		return "a number"
	}
	return "a whole number"
}

// nonEmpty is a string that may be absent but not empty: taking one for the other could drop a restriction.
type nonEmpty string

func (s *nonEmpty) UnmarshalJSON(raw []byte) error {
	err := json.Unmarshal(raw, (*string)(s))
	if err == nil && *s == "" {
		return errors.New("it cannot be empty")
	}
	return err
}
