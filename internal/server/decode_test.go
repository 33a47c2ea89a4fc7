package server

import (
	"reflect"
	"strings"
	"testing"
)

func TestUnmarshalNamesThePlace(t *testing.T) {
	for _, c := range []struct{ body, path, says string }{
		{`[]`, "", "expected an object"},
		{`null`, "", "expected an object"},
		{`{} {}`, "", "not JSON"},
		{"{\"stdin\": \"\xff\"}", "", "not UTF-8"},
		{`{"Args": []}`, "/Args", "unknown field"},
		{`{"a/b~": 1}`, "/a~1b~0", "unknown field"},
		{`{"learn": null, "learn": true}`, "/learn", "twice"},
		{`{"environ": {"A": "1", "\u0041": "2"}}`, "/environ/A", "twice"},
		{`{"environ": {"A": 1}}`, "/environ/A", "expected a string"},
		{`{"args": "true"}`, "/args", "expected a list"},
		{`{"args": ["a", null]}`, "/args/1", "expected a string"},
		{`{"args": [` + strings.Repeat(`"",`, maxItems) + `""]}`, "/args", "more than"},
		{`{"pids": 1.5}`, "/pids", "a whole number"},
		{`{"timeout": ""}`, "/timeout", "cannot be empty"},
		{`{"timeout": 30}`, "/timeout", "expected a string, found 30"},
		{`{"pids": "30"}`, "/pids", "expected a whole number, found a string"},
		{`{"ceilings": [null]}`, "/ceilings/0", "expected an object or a string, found null"},
		{`{"stdinBase64": [1]}`, "/stdinBase64", "expected a string, found a list"},
		{`{"args": ["caf\udce9"]}`, "", `\udce9, which is no character, at byte 14`},
		{`{"environ": {"\ud83d\ude00\\\ud83d\u0041": ""}}`, "", `\ud83d, which is no character, at byte 28`},
		{`{"stdinBase64": "!"}`, "/stdinBase64", "base64"},
	} {
		err := unmarshal([]byte(c.body), new(runRequest))
		if err == nil {
			t.Errorf("%.50s was accepted", c.body)
		} else if status, answer := statusOf(err); status != 400 || answer.Errors[0].Path != c.path || !strings.Contains(answer.Errors[0].Message, c.says) {
			t.Errorf("%.50s: want %q at %q, got %d %+v", c.body, c.says, c.path, status, answer)
		}
	}
}

func TestUnmarshalTakesWhatClientsSend(t *testing.T) {
	var got runRequest
	body := "\uFEFF {\"args\": [\"a\x7f\", \"\", " + `"\ud83d\ude00\\ud83d"` + "],\r\n \"name\": null, \"policy\": {\"x\": [1]}, \"pids\": 7, \"labels\": {\"k\": \"v\"}}\r\n"
	want := runRequest{
		Args: []string{"a\x7f", "", "\U0001F600\\ud83d"}, Labels: map[string]string{"k": "v"},
		policyFields: policyFields{Policy: []byte(`{"x": [1]}`), Pids: new(int64(7))},
	}
	if err := unmarshal([]byte(body), &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("want %+v, got %+v (%v)", want, got, err)
	}
}

func TestEveryPolicyFieldBecomesItsFlag(t *testing.T) {
	for field := range reflect.TypeFor[policyFields]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "policy" || name == "ceilings" || name == "cwd" {
			continue
		}
		sample := map[reflect.Kind]string{reflect.Slice: `["x"]`, reflect.String: `"x"`, reflect.Bool: "true", reflect.Pointer: "0"}[field.Type.Kind()]
		var fields policyFields
		err := unmarshal([]byte(`{"`+name+`": `+sample+`}`), &fields)
		if flags := fields.flags(); err != nil || len(flags) != 1 || !strings.EqualFold(strings.ReplaceAll(flags[0].Name, "-", ""), name) {
			t.Errorf("%s gives %+v (%v)", name, flags, err)
		}
	}
}
