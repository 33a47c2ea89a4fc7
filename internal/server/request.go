package server

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/policy"
)

// policyFields are the fields of a request that make a policy: a document, and the flags that add to it.
type policyFields struct {
	// Policy and each of Ceilings is a policy as an object, or the text of a policy file.
	Policy   json.RawMessage   `json:"policy,omitempty"`
	Ceilings []json.RawMessage `json:"ceilings,omitempty"`
	Cwd      nonEmpty          `json:"cwd,omitempty"`

	Allow         []string `json:"allow,omitempty"`
	Deny          []string `json:"deny,omitempty"`
	Unrestricted  bool     `json:"unrestricted,omitempty"`
	Learn         bool     `json:"learn,omitempty"`
	LearnRequests []string `json:"learnRequests,omitempty"`

	Image   nonEmpty `json:"image,omitempty"`
	Rootfs  nonEmpty `json:"rootfs,omitempty"`
	Read    []string `json:"read,omitempty"`
	Write   []string `json:"write,omitempty"`
	Overlay []string `json:"overlay,omitempty"`
	Mount   []string `json:"mount,omitempty"`
	Hide    []string `json:"hide,omitempty"`
	With    []string `json:"with,omitempty"`
	Workdir nonEmpty `json:"workdir,omitempty"`

	Env    []string `json:"env,omitempty"`
	Secret []string `json:"secret,omitempty"`
	User   nonEmpty `json:"user,omitempty"`
	Permit []string `json:"permit,omitempty"`

	Timeout   nonEmpty `json:"timeout,omitempty"`
	Grace     nonEmpty `json:"grace,omitempty"`
	Memory    nonEmpty `json:"memory,omitempty"`
	CPUs      *float64 `json:"cpus,omitempty"`
	Pids      *int64   `json:"pids,omitempty"`
	Scratch   nonEmpty `json:"scratch,omitempty"`
	MaxOutput nonEmpty `json:"maxOutput,omitempty"`
}

func (f policyFields) flags() (flags []policy.Flag) {
	each := func(name string, values ...string) {
		for _, value := range values {
			flags = append(flags, policy.Flag{Name: name, Value: value})
		}
	}
	one := func(name string, value nonEmpty) {
		if value != "" {
			each(name, string(value))
		}
	}
	each("allow", f.Allow...)
	each("deny", f.Deny...)
	if f.Unrestricted {
		each("unrestricted", "true")
	}
	if f.Learn {
		each("learn", "true")
	}
	each("learn-requests", f.LearnRequests...)
	one("image", f.Image)
	one("rootfs", f.Rootfs)
	each("read", f.Read...)
	each("write", f.Write...)
	each("overlay", f.Overlay...)
	each("mount", f.Mount...)
	each("hide", f.Hide...)
	each("with", f.With...)
	one("workdir", f.Workdir)
	each("env", f.Env...)
	each("secret", f.Secret...)
	one("user", f.User)
	each("permit", f.Permit...)
	one("timeout", f.Timeout)
	one("grace", f.Grace)
	one("memory", f.Memory)
	if f.CPUs != nil {
		each("cpus", strconv.FormatFloat(*f.CPUs, 'f', -1, 64))
	}
	if f.Pids != nil {
		each("pids", strconv.FormatInt(*f.Pids, 10))
	}
	one("scratch", f.Scratch)
	one("max-output", f.MaxOutput)
	return flags
}

// policyOf returns the request's policy under the server's ceilings, and the service that can read its documents.
func (s *Server) policyOf(f policyFields) (*service.Service, service.PolicyRequest, error) {
	request := service.PolicyRequest{Ceilings: slices.Clone(s.ceilings), Flags: f.flags()}
	documents := map[string][]byte{}
	if f.Policy != nil {
		request.File, documents["policy"] = "policy", documentOf(f.Policy)
	}
	for n, ceiling := range f.Ceilings {
		name := fmt.Sprintf("ceilings/%d", n)
		request.Ceilings, documents[name] = append(request.Ceilings, name), documentOf(ceiling)
	}
	if err := checkAbsolute("/cwd", string(f.Cwd)); f.Cwd != "" && err != nil {
		return nil, request, err
	}
	return s.serviceIn(string(f.Cwd)).WithDocuments(documents), request, nil
}

// documentOf returns the text of a document that a request gives as a string, or as JSON.
func documentOf(raw json.RawMessage) []byte {
	var text string
	if raw[0] == '"' && json.Unmarshal(raw, &text) == nil {
		return []byte(text)
	}
	return raw
}

func checkAbsolute(pointer, name string) error {
	if !filepath.IsAbs(name) || strings.ContainsRune(name, 0) {
		return badField(pointer, code.InvalidValue, document.Quote(name)+" is not an absolute path", "")
	}
	return nil
}

// runRequest is the body of POST /v1/runs.
type runRequest struct {
	Args []string `json:"args,omitempty"`
	policyFields

	Stdin       *string `json:"stdin,omitempty"`
	StdinBase64 []byte  `json:"stdinBase64,omitempty"`
	StdinOpen   bool    `json:"stdinOpen,omitempty"`

	Environ map[string]string `json:"environ,omitempty"`
	Name    nonEmpty          `json:"name,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`

	Installation nonEmpty          `json:"installation,omitempty"`
	Bind         map[string]string `json:"bind,omitempty"`
	Actor        nonEmpty          `json:"actor,omitempty"`
	AgentRun     nonEmpty          `json:"agentRun,omitempty"`

	FailOnDenial  bool     `json:"failOnDenial,omitempty"`
	UpstreamProxy nonEmpty `json:"upstreamProxy,omitempty"`
	UpstreamCA    []string `json:"upstreamCa,omitempty"`
	Pull          nonEmpty `json:"pull,omitempty"`
	KeepChanges   nonEmpty `json:"keepChanges,omitempty"`
	TraceFiles    bool     `json:"traceFiles,omitempty"`
}

// check finds what admission would not.
func (r runRequest) check() error {
	if r.Stdin != nil && r.StdinBase64 != nil {
		return badField("/stdinBase64", code.InvalidValue, "stdin and stdinBase64 exclude each other", "")
	}
	paths := map[string]string{}
	if r.KeepChanges != "" {
		paths["/keepChanges"] = string(r.KeepChanges)
	}
	for n, name := range r.UpstreamCA {
		paths[fmt.Sprintf("/upstreamCa/%d", n)] = name
	}
	for name, dir := range r.Bind {
		paths["/bind/"+escapePointer(name)] = dir
	}
	for _, pointer := range slices.Sorted(maps.Keys(paths)) {
		if err := checkAbsolute(pointer, paths[pointer]); err != nil {
			return err
		}
	}
	return nil
}

// pairs returns an object's fields as NAME=VALUE, in order. The list is not nil.
func pairs(pointer string, object map[string]string) ([]string, error) {
	list := make([]string, 0, len(object))
	for _, name := range slices.Sorted(maps.Keys(object)) {
		pair := name + "=" + object[name]
		if name == "" || strings.Contains(name, "=") || strings.ContainsRune(pair, 0) {
			return nil, badField(pointer+"/"+escapePointer(name), code.InvalidValue,
				`a name cannot be empty or have "=", and neither it nor its value can have a NUL byte`, "")
		}
		list = append(list, pair)
	}
	return list, nil
}

// callOf returns the service's call for a request, without its streams.
func (s *Server) callOf(r runRequest) (svc *service.Service, call service.Call, err error) {
	if err := r.check(); err != nil {
		return nil, call, err
	}
	call = service.Call{
		Args: r.Args, Name: string(r.Name), FailOnDenial: r.FailOnDenial,
		UpstreamProxy: string(r.UpstreamProxy), UpstreamCA: r.UpstreamCA, Pull: string(r.Pull),
		KeepChanges: string(r.KeepChanges), TraceFiles: r.TraceFiles,
		Installation: string(r.Installation), AgentRun: string(r.AgentRun), Binds: r.Bind,
		Store:   service.StoreRequest{Path: s.store, Actor: string(r.Actor)},
		Conceal: []string{s.socket}, MaxCapture: maxCapture, Pool: s.pool,
	}
	if call.Environ, err = pairs("/environ", r.Environ); err != nil {
		return nil, call, err
	}
	if call.Labels, err = pairs("/labels", r.Labels); err != nil {
		return nil, call, err
	}
	svc, call.Policy, err = s.policyOf(r.policyFields)
	return svc, call, err
}
