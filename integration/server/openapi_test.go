//go:build integration

package server

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/postern/postern/integration/internal/harness"
)

type mediaTypes struct {
	Content map[string]struct{ Schema json.RawMessage }
}

type operation struct {
	Parameters  []struct{ Name, In string }
	RequestBody mediaTypes
	Responses   map[string]mediaTypes
}

// described checks each answer of a server against its OpenAPI document, and each request that it accepted.
type described struct {
	Paths      map[string]map[string]operation
	Components struct{ Schemas json.RawMessage }

	h        *harness.Host
	next     http.RoundTripper
	resolved map[string]*jsonschema.Resolved
	// unused has the operations that have not answered 200 yet.
	unused map[string]bool
}

// describedServer starts a server whose client is for one goroutine.
func describedServer(h *harness.Host, args ...string) (*harness.Server, *described) {
	s := h.Server(args...)
	d := &described{h: h, next: s.Client.Transport, resolved: map[string]*jsonschema.Resolved{}, unused: map[string]bool{}}
	s.Do("GET", "/v1/openapi.json", nil).Into(d)
	for pattern, operations := range d.Paths {
		for method := range operations {
			d.unused[strings.ToUpper(method)+" "+pattern] = true
		}
	}
	s.Client.Transport = d
	return s, d
}

func (d *described) fits(what string, schema json.RawMessage, text []byte) {
	if d.resolved[string(schema)] == nil {
		// The validator follows references only into the keywords that it knows.
		whole := fmt.Sprintf(`{"allOf": [%s], "$defs": %s}`, schema, d.Components.Schemas)
		var root jsonschema.Schema
		d.h.Must(json.Unmarshal([]byte(strings.ReplaceAll(whole, "#/components/schemas/", "#/$defs/")), &root))
		resolved, err := root.Resolve(nil)
		d.h.Must(err)
		d.resolved[string(schema)] = resolved
	}
	var value any
	d.h.Must(json.Unmarshal(text, &value))
	if err := d.resolved[string(schema)].Validate(value); err != nil {
		d.h.Errorf("%s does not fit the document: %v\n%s", what, err, text)
	}
}

func (d *described) find(r *http.Request) (string, operation) {
	// The longer of two patterns that match comes first.
	for _, pattern := range slices.Backward(slices.Sorted(maps.Keys(d.Paths))) {
		found, ok := d.Paths[pattern][strings.ToLower(r.Method)]
		if ok && regexp.MustCompile("^"+strings.ReplaceAll(pattern, "{id}", ".+")+"$").MatchString(r.URL.Path) {
			return r.Method + " " + pattern, found
		}
	}
	d.h.Fatalf("the document lacks %s %s", r.Method, r.URL.Path)
	return "", operation{}
}

func (d *described) RoundTrip(r *http.Request) (*http.Response, error) {
	name, op := d.find(r)
	sent, _ := io.ReadAll(r.Body) // it is in memory
	if len(sent) > 0 {
		r.Body = io.NopCloser(bytes.NewReader(sent))
	}
	response, err := d.next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	status := "default"
	if response.StatusCode == http.StatusOK {
		status = "200"
		delete(d.unused, name)
		d.checkRequest(name, op, r, sent)
	}
	kind, _, _ := strings.Cut(response.Header.Get("Content-Type"), ";")
	content, ok := op.Responses[status].Content[kind]
	if !ok {
		d.h.Errorf("the document lacks %s for %s", kind, name)
	} else if kind != "text/plain" {
		response.Body = &checkedLines{ReadCloser: response.Body, check: func(line []byte) { d.fits("the answer to "+name, content.Schema, line) }}
	}
	return response, nil
}

func (d *described) checkRequest(name string, op operation, r *http.Request, sent []byte) {
	for parameter := range r.URL.Query() {
		if !slices.Contains(op.Parameters, struct{ Name, In string }{parameter, "query"}) {
			d.h.Errorf("the document lacks the parameter %s of %s", parameter, name)
		}
	}
	if content, ok := op.RequestBody.Content["application/json"]; ok {
		d.fits("the request "+name, content.Schema, sent)
	} else if len(sent) > 0 && len(op.RequestBody.Content) == 0 {
		d.h.Errorf("the document lacks the body of %s", name)
	}
}

// checkedLines checks each line as it is read. A JSON answer is one line.
type checkedLines struct {
	io.ReadCloser
	check func([]byte)
	held  []byte
}

func (c *checkedLines) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	lines := bytes.Split(append(c.held, p[:n]...), []byte("\n"))
	for _, line := range lines[:len(lines)-1] {
		c.check(line)
	}
	c.held = lines[len(lines)-1]
	return n, err
}
