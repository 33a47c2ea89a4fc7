package runner

import (
	"slices"
	"strings"

	"github.com/postern/postern/internal/network/credential"
	"github.com/postern/postern/policy"
)

// withholdCredentials puts placeholders in the variables of the secrets that have hosts, and in
// the arguments. secrets has the values that are set, by name, and those are still masked.
func (r *run) withholdCredentials(secrets map[string]string) (refused problems) {
	if len(r.Policy.Credentials) == 0 {
		return nil
	}
	var all []credential.Secret
	for _, c := range r.Policy.Credentials {
		secret := credential.Secret{Credential: c}
		if value := secrets[c.Name]; value != "" {
			// A token that was read from a file often ends in a newline, and HTTP drops spaces around a value.
			secret.Value = strings.TrimSpace(value)
			if err := credential.Check(secret.Value); err != nil {
				refused = append(refused, invalidSecret("to pass it into the sandbox as it is, give it no hosts",
					"the secret "+c.Name+" "+err.Error()))
				continue
			}
			r.env[c.Name], secrets[c.Name] = secret.Placeholder(), secret.Value
		}
		all = append(all, secret)
	}
	r.credentials = credential.NewSet(all)
	for _, name := range r.Policy.Secrets {
		if r.credentials.Scrub(r.env[name]) != r.env[name] {
			refused = append(refused, invalidSecret("give "+name+" hosts too, or leave it out",
				"the secret "+name+" would enter the sandbox with the value of a secret that has hosts"))
		}
	}
	r.Args = slices.Clone(r.Args)
	for n, arg := range r.Args {
		r.Args[n] = r.credentials.Scrub(arg)
	}
	return refused
}

func invalidSecret(hint, message string) policy.Problem {
	problem := invalid(hint, "%s", message)
	problem.Path = "/secrets"
	return problem
}

// scrubSettings puts placeholders in the settings that toolchains copy into the sandbox.
func (r *run) scrubSettings() {
	if r.credentials == nil {
		return
	}
	for _, files := range []map[string][]byte{r.toolchains.files, r.toolchains.covers} {
		for name, text := range files {
			files[name] = []byte(r.credentials.Scrub(string(text)))
		}
	}
}
