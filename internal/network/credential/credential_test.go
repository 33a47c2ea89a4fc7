package credential

import (
	"net/http"
	"reflect"
	"strings"
	"testing"
)

func TestAPlaceholderShowsOnlyTheShape(t *testing.T) {
	for _, prefix := range append(strings.Fields(knownPrefixes), "") {
		one, other := prefix+strings.Repeat("Q", 30), prefix+strings.Repeat("7", 30)
		got := secret("A", one).Placeholder()
		if len(got) != len(one) || !strings.HasPrefix(got, prefix+"postern") || got != secret("A", other).Placeholder() {
			t.Errorf("%s has the placeholder %s", one, got)
		}
	}
	if secret("A", "s3cret").Placeholder() == secret("B", "s3cret").Placeholder() {
		t.Error("two names have one placeholder")
	}
}

func TestValuesThatCannotBeCredentials(t *testing.T) {
	for value, want := range map[string]string{"two\nlines": "line break", "short": "shorter", strings.Repeat("x", 20000): "longer"} {
		if err := Check(value); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: %v", value, err)
		}
	}
}

func TestSwapping(t *testing.T) {
	a, b, own := secret("A", token), secret("B", awkward), secret("OWN", "own-secret-value", "Private-Token")
	elsewhere := secret("ELSEWHERE", "for-another-host")
	elsewhere.Hosts = []string{"other.example"}
	set := NewSet([]Secret{a, b, own, elsewhere, secret("UNSET", "")})
	check := func(request *http.Request, want http.Header) {
		t.Helper()
		got, err := set.Swapped(host, request)
		if !reflect.DeepEqual(got, want) || (err != nil) != (want == nil) {
			t.Errorf("%v: got %v, %v; want %v", request.Header, got, err, want)
		}
	}
	for _, value := range []func(string) string{
		strings.Clone,
		func(s string) string { return "Bearer " + s },
		func(s string) string { return "token " + s },
		func(s string) string { return "Basic " + s },
		func(s string) string { return "Basic " + b64("someone@a-long-name.example:"+s) },
		func(s string) string { return "basic " + b64(s+":") },
		func(s string) string { return "Basic " + b64(s+":x-oauth-basic") },
	} {
		for header, s := range map[string]Secret{"Authorization": a, "X-Api-Key": b, "Private-Token": own} {
			sent := http.Header{header: {value(s.Placeholder())}, "User-Agent": {s.Placeholder()}}
			check(&http.Request{Header: sent}, http.Header{header: {value(s.Value)}})
		}
	}
	check(&http.Request{}, http.Header{})

	mine, theirs := a.Placeholder(), "ghp_"+strings.Repeat("x", 36)
	for _, values := range [][]string{
		{"Bearer theirs"}, {"Bearer "}, {"Bearer " + token}, {mine + "x"}, {theirs + " " + mine}, {"Bearer theirs, Bearer " + mine},
		{mine, theirs}, {theirs, mine}, {"", theirs}, {own.Placeholder()}, {elsewhere.Placeholder()}, {"Basic !"},
		{"Basic " + b64(":")}, {"Basic " + b64("x:theirs")}, {"Basic " + b64(mine+":"+theirs)}, {"Basic " + b64(theirs+":"+mine)},
	} {
		check(&http.Request{Header: http.Header{"Authorization": values}}, nil)
	}
	check(&http.Request{Header: http.Header{"Authorization": {mine}, "X-Api-Key": {theirs}}}, nil)
	check(&http.Request{Header: http.Header{"X_api_key": {theirs}}}, nil)
	check(&http.Request{Trailer: http.Header{"X-Api-Key": nil}}, nil)
}
