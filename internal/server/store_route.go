package server

import (
	"context"
	"encoding/json"
	"iter"
	"net/http"
	"reflect"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/internal/service/jsonline"
)

// This file makes a route of a function that asks the store.

// storeCall is the store as a request's actor uses it.
type storeCall struct {
	service.Store
	ctx context.Context
	// id is from the path, if that has one.
	id string
}

// storeRoute takes an address such as "GET /v1/packages".
func storeRoute[In storeRequest, Out any](s *Server, address, summary string, work func(storeCall, In) (Out, error)) route {
	return newStoreRoute(s, address, summary, *new(Out), func(w http.ResponseWriter, call storeCall, in In) error {
		answer, err := work(call, in)
		return writeJSON(w, answer, err)
	})
}

// byID is the work of a route that needs only the id in its path.
func byID[Out any](work func(service.Store, string) (Out, error)) func(storeCall, asker) (Out, error) {
	return func(call storeCall, _ asker) (Out, error) { return work(call.Store, call.id) }
}

// listRoute is storeRoute for a list of any length, which is sent as it is read.
func listRoute[In storeRequest, Row any](s *Server, address, summary string, read func(storeCall, In) iter.Seq2[Row, error]) route {
	return newStoreRoute(s, address, summary, []Row{}, func(w http.ResponseWriter, call storeCall, in In) error {
		return writeList(w, read(call, in))
	})
}

func newStoreRoute[In storeRequest](s *Server, address, summary string, answer any, serve func(http.ResponseWriter, storeCall, In) error) route {
	row := route{summary: summary, answer: answer}
	row.method, row.pattern, _ = strings.Cut(address, " ")
	if hasBody(row.method) {
		row.request = *new(In)
	} else {
		row.parameters = *new(In)
		for _, field := range jsonFields(reflect.TypeFor[In]()) {
			row.query = append(row.query, field.name)
		}
	}
	row.handle = func(w http.ResponseWriter, r *http.Request) error {
		var in In
		if err := readFields(r, &in); err != nil {
			return err
		}
		if err := in.check(); err != nil {
			return err
		}
		return serve(w, storeCall{s.storeFor(in), r.Context(), r.PathValue("id")}, in)
	}
	return row
}

func (s *Server) storeFor(in storeRequest) service.Store {
	fields, cwd := in.documents()
	documents := map[string][]byte{}
	for name, raw := range fields {
		if raw != nil {
			documents[name] = documentOf(raw)
		}
	}
	request := service.StoreRequest{Path: s.store, Actor: string(in.who().Actor), Operator: in.who().AsOperator}
	return s.serviceIn(string(cwd)).WithDocuments(documents).Store(request)
}

// hasBody is false for the methods whose fields are in the query.
func hasBody(method string) bool { return method == http.MethodPost || method == http.MethodPatch }

// readFields fills the struct that into points to from the body or the query, and checks its required fields.
func readFields(r *http.Request, into any) (err error) {
	to := reflect.ValueOf(into).Elem()
	switch {
	case r.ContentLength == 0:
		err = readQuery(r, to)
	case hasBody(r.Method):
		err = decode(r, into)
	default: // An actor in the body must not be passed over.
		err = failure(http.StatusBadRequest, code.Syntax, r.Method+" takes no body", "put the fields in the query")
	}
	if err != nil {
		return err
	}
	for _, field := range jsonFields(to.Type()) {
		if field.required && to.FieldByIndex(field.Index).IsZero() {
			return badField("/"+field.name, code.Required, field.name+" is missing", "")
		}
	}
	return nil
}

// readQuery leaves unknown parameters to route.serve, which has refused them.
func readQuery(r *http.Request, to reflect.Value) error {
	query := r.URL.Query()
	for _, field := range jsonFields(to.Type()) {
		if !query.Has(field.name) {
			continue
		}
		raw := []byte(strings.TrimSpace(query.Get(field.name)))
		if field.Type.Kind() == reflect.String || !json.Valid(raw) {
			raw, _ = json.Marshal(query.Get(field.name)) // it is a string
		}
		if err := readValue(raw, to.FieldByIndex(field.Index), "/"+field.name); err != nil {
			return err
		}
	}
	return nil
}

type jsonField struct {
	reflect.StructField
	name     string
	required bool
}

func jsonFields(t reflect.Type) (fields []jsonField) {
	for _, field := range reflect.VisibleFields(t) {
		if name, options, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			fields = append(fields, jsonField{field, name, options == ""})
		}
	}
	return fields
}

// writeList breaks the connection if the store fails after the first row, so that a part cannot pass for the whole.
func writeList[Row any](w http.ResponseWriter, rows iter.Seq2[Row, error]) error {
	describeAnswer(w.Header(), http.StatusOK)
	begun, err := jsonline.WriteList(impatient{w}, rows)
	if begun && err != nil {
		panic(http.ErrAbortHandler)
	}
	return err
}

// escapeInstallation lets a path have the slashes of an installation's id as they are. Only a POST has an action after the id.
func escapeInstallation(r *http.Request) {
	const prefix = "/v1/installations/"
	if rest, ok := strings.CutPrefix(r.URL.EscapedPath(), prefix); ok {
		slashes := strings.Count(rest, "/")
		if r.Method == http.MethodPost {
			slashes--
		}
		r.URL.RawPath = prefix + strings.Replace(rest, "/", "%2F", slashes)
	}
}
