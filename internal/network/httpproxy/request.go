package httpproxy

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/postern/postern/policy"
)

// webSocket is the method that rules know an upgrade to that protocol by.
const webSocket = "WEBSOCKET"

// describe returns what rules look at in r.
func describe(r *http.Request) policy.HTTPRequest {
	request := policy.HTTPRequest{Method: r.Method}
	request.Path, request.Query, _ = strings.Cut(r.RequestURI, "?")
	if r.URL.Host != "" { // the absolute form, whose host net/http has put in r.Host
		_, rest, _ := strings.Cut(request.Path, "://")
		_, rest, _ = strings.Cut(rest, "/")
		request.Path = "/" + rest
	}
	if isWebSocket(r) {
		request.Method = webSocket
	}
	return request
}

func isWebSocket(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.EqualFold(r.Header.Get("Upgrade"), "websocket") &&
		httpguts.HeaderValuesContainsToken(r.Header["Connection"], "upgrade")
}

func countFields(r *http.Request) int {
	count := len(r.Trailer)
	for _, values := range r.Header {
		count += len(values)
	}
	return count
}

// objection says why no rule can allow r: the server might take it for another request than the rules did.
// It returns "" if there is no such reason.
func objection(r *http.Request) string {
	switch {
	case r.Method == http.MethodConnect:
		return "a tunnel would hide its requests from the rules"
	case r.Method == webSocket || r.Method != strings.ToUpper(r.Method) || !httpguts.ValidHeaderFieldName(r.Method):
		return "the method is not a standard one in upper case"
	case r.URL.Scheme != "" && r.URL.Host == "", strings.ContainsAny(r.RequestURI, " #"):
		return "the target is not a path with an optional query"
	}
	for name := range r.Header {
		if overrides(name) {
			return fmt.Sprintf("the header %s would override the method or the path", name)
		}
	}
	return ""
}

// overrides reports whether some servers take a request's method or path from this header.
func overrides(name string) bool {
	// CGI and what derives from it do not tell an underscore from a hyphen.
	switch http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-")) {
	case "X-Http-Method-Override", "X-Http-Method", "X-Method-Override", "X-Original-Url", "X-Rewrite-Url":
		return true
	}
	return false
}

// target returns a URL that net/http sends with exactly the path and query that the rules saw.
func (e *exchange) target() *url.URL {
	target := &url.URL{
		Scheme: "http", Host: "server", // the dialler knows the address
		Opaque: e.request.Path, RawQuery: e.request.Query, ForceQuery: e.r.URL.ForceQuery,
	}
	if e.session.encrypted {
		target.Scheme = "https"
	}
	if strings.HasPrefix(target.Opaque, "//") { // which would be sent as a host
		target.Opaque, target.Path, target.RawPath = "", e.r.URL.Path, e.request.Path
	}
	return target
}
