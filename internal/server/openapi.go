package server

import (
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/postern/postern/runner"
)

// object is a part of the OpenAPI document.
type object = map[string]any

// either is the answer of a route that has more than one kind.
type either []any

func (route route) answering(kinds ...any) route {
	route.answer = either(kinds)
	return route
}

func (s *Server) openAPIRoutes() []route {
	document := sync.OnceValues(func() (object, error) { return describe(s.routes()) })
	return []route{{
		method: "GET", pattern: "/v1/openapi.json", summary: "Describe this API, as OpenAPI 3.1", answer: object{},
		handle: func(w http.ResponseWriter, _ *http.Request) error {
			described, err := document()
			return writeJSON(w, described, err)
		},
	}}
}

func describe(routes []route) (object, error) {
	c, paths := newComponents(), map[string]object{}
	for _, route := range routes {
		if paths[route.pattern] == nil {
			paths[route.pattern] = object{}
		}
		paths[route.pattern][strings.ToLower(route.method)] = c.operation(route)
	}
	return object{
		"openapi": "3.1.0",
		"info":    object{"title": "postern", "version": "1", "description": "The API of `postern serve`, on a Unix socket."},
		"paths":   paths, "components": object{"schemas": c.schemas},
	}, c.err
}

func (c *components) operation(route route) object {
	const jsonType = "application/json"
	answers := object{}
	if route.answer != nil {
		answers[jsonType] = object{"schema": c.of(route.answer)}
	} else {
		answers["text/plain"] = object{"schema": &jsonschema.Schema{Type: "string"}}
	}
	success := object{"description": "The answer.", "content": answers}
	operation := object{
		"operationId": operationID(route), "summary": route.summary, "parameters": c.parameters(route),
		"responses": object{"200": success, "default": object{
			"description": "400 a malformed request, 403 another user or a sandbox, 404 a missing thing, 409 a refusal, " +
				"413 too large, 429 too many at once, 503 the store is unavailable or the server is shutting down.",
			"content": object{jsonType: object{"schema": c.of(errorAnswer{})}},
		}},
	}
	if route.request != nil {
		operation["requestBody"] = object{"required": true, "content": object{jsonType: object{"schema": c.request(route.request)}}}
	}
	switch route.answer.(type) {
	case runner.Result:
		answers[streamType] = object{"schema": c.streamLine()}
		success["headers"] = object{
			"Postern-Run": object{"description": "The run's id, in a streamed answer.", "schema": &jsonschema.Schema{Type: "string"}},
		}
	case inputAnswer:
		operation["requestBody"] = object{"content": object{"application/octet-stream": object{}}}
	}
	return operation
}

// operationID is such as postInstallationsIdDisable.
func operationID(route route) string {
	id := strings.ToLower(route.method)
	for word := range strings.FieldsFuncSeq(strings.TrimPrefix(route.pattern, "/v1"), func(r rune) bool { return r < 'a' || r > 'z' }) {
		id += capitalise(word)
	}
	return id
}

func capitalise(word string) string { return strings.ToUpper(word[:1]) + word[1:] }

func (c *components) parameters(route route) []object {
	list := []object{}
	if strings.Contains(route.pattern, "{id}") {
		list = append(list, object{"name": "id", "in": "path", "required": true, "schema": &jsonschema.Schema{Type: "string"}})
	}
	fields := &jsonschema.Schema{}
	if route.parameters != nil {
		fields = c.infer(reflect.TypeOf(route.parameters))
	}
	for _, name := range route.query {
		schema := fields.Properties[name]
		if schema == nil {
			schema = &jsonschema.Schema{Type: "boolean"}
		}
		list = append(list, object{"name": name, "in": "query", "required": slices.Contains(fields.Required, name), "schema": schema})
	}
	return list
}
