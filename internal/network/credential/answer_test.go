package credential

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

// through returns the scrubbed answer of handler to a GET with these headers.
func through(set *Set, header http.Header, handler http.HandlerFunc) (*http.Response, error) {
	recorder, request := httptest.NewRecorder(), &http.Request{Method: http.MethodGet, Header: header}
	answer := set.Expect(request)
	handler(recorder, request)
	response := recorder.Result()
	return response, answer.Scrub(response)
}

func TestTheHeadIsScrubbed(t *testing.T) {
	set, placeholder := setOf(token)
	response := &http.Response{Status: "401 " + token, Body: http.NoBody, Header: http.Header{}}
	response.Header.Set("WWW-Authenticate", `Basic realm="`+token+`"`)
	response.Header.Set("X-"+token, "in the name")
	err := set.Expect(&http.Request{Header: http.Header{}}).Scrub(response)
	want := fmt.Sprintf(`401 %s map[Www-Authenticate:[Basic realm="%[1]s"]]`, placeholder)
	if got := fmt.Sprint(response.Status, " ", response.Header); err != nil || got != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestCompressedAnswers(t *testing.T) {
	set, placeholder := setOf(token)
	var packed bytes.Buffer
	raw, _ := flate.NewWriter(&packed, flate.BestSpeed)
	for packer, encoding := range map[io.WriteCloser]string{
		gzip.NewWriter(&packed): "GZIP", zlib.NewWriter(&packed): "deflate", raw: "deflate",
	} {
		packed.Reset()
		_, _ = io.WriteString(packer, strings.Repeat(token, 9))
		_ = packer.Close()
		response, err := through(set, http.Header{"Accept-Encoding": {"br"}}, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Asked", r.Header.Get("Accept-Encoding"))
			w.Header().Set("Content-Encoding", encoding)
			w.Header().Set("Content-Length", fmt.Sprint(packed.Len()))
			_, _ = packed.WriteTo(w)
		})
		header := response.Header
		if err != nil || readAll(t, response.Body) != strings.Repeat(placeholder, 9) ||
			header.Get("Asked") != "identity" || header.Get("Content-Encoding")+header.Get("Content-Length") != "" {
			t.Errorf("%T: %v, %v", packer, header, err)
		}
	}
	for _, encodings := range [][]string{{"br"}, {"gzip, gzip"}, {"identity", "zstd"}} {
		_, err := through(set, http.Header{}, func(w http.ResponseWriter, _ *http.Request) { w.Header()["Content-Encoding"] = encodings })
		if err == nil {
			t.Errorf("%q passed", encodings)
		}
	}
}

func TestARangeIsThatOfTheScrubbedFile(t *testing.T) {
	set, placeholder := setOf(token)
	serve := func(s string) http.HandlerFunc {
		file := s + strings.Repeat(".", 200) + s + strings.Repeat(".", 200) + s
		return func(w http.ResponseWriter, r *http.Request) {
			http.ServeContent(w, r, "a.txt", time.Time{}, strings.NewReader(file))
		}
	}
	for at := 1; at < 640; at += 3 {
		for _, spec := range []string{fmt.Sprint(at, "-", at+4), fmt.Sprint(at, "-"), fmt.Sprint("-", at), fmt.Sprint("0-", at)} {
			want := httptest.NewRecorder()
			serve(placeholder)(want, &http.Request{Method: http.MethodGet, Header: http.Header{"Range": {"bytes=" + spec}}})
			got, err := through(set, http.Header{"Range": {"bytes=" + spec}}, serve(token))
			if err != nil || got.StatusCode != want.Code || got.Header.Get("Content-Range") != want.Header().Get("Content-Range") {
				t.Fatalf("%s: %v %v, %v", spec, got.StatusCode, got.Header, err)
			}
			body := readAll(t, got.Body)
			if want.Code == http.StatusPartialContent && (body != want.Body.String() || got.ContentLength != int64(len(body))) {
				t.Fatalf("%s: got %q, want %q", spec, body, want.Body)
			}
		}
	}
	got, err := through(set, http.Header{"Range": {"bytes=0-9,10-19"}}, serve(token))
	if err != nil || got.StatusCode != http.StatusOK {
		t.Errorf("several ranges: %v, %v", got.StatusCode, err)
	}
}
