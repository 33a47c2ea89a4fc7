package service

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sandbox/output"
	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/internal/text/label"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// describe gives the runner the call's labels and its actor.
func (r *Run) describe(call *runner.Call) (problems []policy.Problem) {
	var err error
	if call.Labels, err = label.Parse(r.call.Labels); err != nil {
		problems = append(problems, policy.Problem{Place: policy.Place{Flag: "--label"}, Code: code.InvalidValue, Message: err.Error()})
	}
	if r.call.Installation != "" {
		call.Actor, call.AgentRun = r.service.actor(r.call.Store), r.call.AgentRun
	}
	return problems
}

func (s *Service) actor(request StoreRequest) string {
	return cmp.Or(request.Actor, s.surroundings().Name)
}

// describeRefusal fills in what the runner lacks if a call is refused before it is prepared.
func (o *outputs) describeRefusal(result *runner.Result) {
	if result.User == "" {
		result.User = o.service.surroundings().Name
	}
	if result.Labels == nil {
		result.Labels = o.maskedLabels()
	}
	if o.call.Installation != "" {
		result.Installation, result.Actor, result.AgentRun = o.call.Installation, o.service.actor(o.call.Store), o.call.AgentRun
	}
}

// maskedLabels is for a call whose policy the runner does not get.
func (o *outputs) maskedLabels() map[string]string {
	labels, _ := label.Parse(o.call.Labels) // describe reports the error
	if len(labels) == 0 {
		return nil
	}
	return label.Masked(labels, o.secrets().Text)
}

// secrets returns what to mask in the call's own text. Without an admitted policy,
// that is every variable whose name is in a --secret flag or anywhere in the policy file.
func (o *outputs) secrets() *output.Secrets {
	admitted := cmp.Or(o.admitted.Load(), &Admission{})
	variables := slices.Concat(o.service.surroundings().Environ, o.call.Environ, admitted.credentials)
	if p := admitted.Policy; p != nil {
		return output.SecretsAmong(append(variables, p.Env...), p.Secrets)
	}
	var names []string
	if file := admitted.input.File; file != nil {
		names = words(string(document.UTF8(file.Data)))
	}
	for _, flag := range o.call.Policy.Flags {
		switch flag.Name {
		case "secret":
			names = append(names, words(flag.Value)...)
		case "env":
			variables = append(variables, flag.Value)
		}
	}
	return output.SecretsAmong(variables, names)
}

func words(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}
