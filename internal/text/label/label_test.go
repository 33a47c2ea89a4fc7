package label

import (
	"fmt"
	"strings"
	"testing"
)

func TestLabelsAtAndPastTheirLimits(t *testing.T) {
	var many []string
	for n := range MaxCount + 1 {
		many = append(many, fmt.Sprint(n, "="))
	}
	key, value := strings.Repeat("k", MaxKey), strings.Repeat("é", MaxValue/2)
	for _, c := range []struct {
		texts []string
		want  string
	}{
		{nil, ""}, {many[1:], ""}, {[]string{key + "=" + value, "a.b/c-d_E=x = y"}, ""},
		{many, "65 labels"}, {[]string{key + "k="}, "key"}, {[]string{"a=private" + value}, "limit is 1024"},
		{[]string{"a=1", "private"}, "number 2"}, {[]string{"a=private", "a=private"}, "twice"},
		{[]string{"=private"}, "key"}, {[]string{"a b=1"}, "key"}, {[]string{"é=1"}, "key"},
		{[]string{"a=private\n"}, "control"}, {[]string{"a=\x00"}, "control"}, {[]string{"a=\xff"}, "UTF-8"},
	} {
		labels, err := Parse(c.texts)
		if text := fmt.Sprint(err); (err == nil) != (c.want == "") || !strings.Contains(text, c.want) || strings.Contains(text, "private") {
			t.Errorf("%.40q: got %v, want %q and no value", c.texts, err, c.want)
		}
		if err == nil && (len(labels) != len(c.texts) || Check(labels) != nil) {
			t.Errorf("%.40q: got %v", c.texts, labels)
		}
	}
}
