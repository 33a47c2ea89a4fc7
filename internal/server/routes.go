package server

import (
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/code"
)

// route is one row of the API.
type route struct {
	method, pattern, summary string
	// query names the parameters that the route takes. Any other is refused.
	query []string
	// parameters is the zero value of a struct that has their types. It is nil if each is true or false.
	parameters any
	// request and answer are zero values of the JSON bodies' types. Each is nil for a body that is absent or not JSON.
	request, answer any
	// handle returns an error only if it has written nothing.
	handle func(http.ResponseWriter, *http.Request) error
}

func (s *Server) routes() []route {
	return slices.Concat(
		s.runRoutes(),
		s.checkRoutes(),
		s.storeRoutes(),
		s.openAPIRoutes(),
		s.statusRoutes(),
	)
}

func (s *Server) handler() http.Handler {
	mux, methods := http.NewServeMux(), map[string][]string{}
	serve := func(handle func(http.ResponseWriter, *http.Request) error) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			if err := handle(w, r); err != nil {
				s.writeError(w, err)
			}
		}
	}
	for _, route := range s.routes() {
		methods[route.pattern] = append(methods[route.pattern], route.method)
		mux.Handle(route.method+" "+route.pattern, serve(func(w http.ResponseWriter, r *http.Request) error {
			if _, startsRun := route.request.(runRequest); route.request != nil && !startsRun {
				r = r.WithContext(r.Context()) // net/http has to find its own body in the original.
				defer s.large.limit(r)()
			}
			return route.serve(w, r)
		}))
	}
	// These have a mux of their own, as a pattern without a method could conflict with one that has one.
	others := http.NewServeMux()
	for pattern, allowed := range methods {
		others.Handle(pattern, serve(func(w http.ResponseWriter, r *http.Request) error {
			w.Header().Set("Allow", strings.Join(allowed, ", "))
			return failure(http.StatusMethodNotAllowed, code.Syntax, fmt.Sprintf("%s takes %s, not %s", pattern, strings.Join(allowed, " or "), r.Method), "")
		}))
	}
	notFound := serve(func(_ http.ResponseWriter, r *http.Request) error {
		return failure(http.StatusNotFound, code.NotFound, fmt.Sprintf("there is no route %q", r.URL.Path), "")
	})
	others.Handle("/", notFound)
	mux.Handle("/", others)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// This also bounds the wait for a body that the route does not read.
		if r.ContentLength != 0 {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(stallLimit)) // it fails only once the client has left
		}
		if name := r.URL.EscapedPath(); name != path.Clean(name) { // the mux would redirect
			notFound(w, r)
			return
		}
		escapeInstallation(r)
		mux.ServeHTTP(w, r)
	})
}

func (route route) serve(w http.ResponseWriter, r *http.Request) error {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return failure(http.StatusBadRequest, code.Syntax, fmt.Sprintf("the query cannot be read: %v", err), "")
	}
	for name, values := range query {
		switch {
		case !slices.Contains(route.query, name):
			return failure(http.StatusBadRequest, code.UnknownField, fmt.Sprintf("unknown parameter %q", name), listHint("parameters", route.query))
		case len(values) > 1:
			return failure(http.StatusBadRequest, code.Syntax, fmt.Sprintf("the parameter %q is given twice", name), "")
		}
	}
	return route.handle(w, r)
}

func listHint(what string, names []string) string {
	if len(names) == 0 {
		return "there are no " + what + " here"
	}
	return "the " + what + " here are " + strings.Join(names, ", ")
}

// boolParameter reads a parameter of the query that is true, false or absent.
func boolParameter(r *http.Request, name string) (bool, error) {
	query := r.URL.Query()
	if value := query.Get(name); query.Has(name) && value != "true" && value != "false" {
		return false, failure(http.StatusBadRequest, code.InvalidValue, fmt.Sprintf("the parameter %q is true or false, not %q", name, value), "")
	}
	return query.Get(name) == "true", nil
}
