package output

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/postern/postern/internal/text/spelling"
)

// shortestEncoding keeps fragments of base64 that would match ordinary words
// out of the search.
const shortestEncoding = 6

// DistinctLength is the size in bytes below which a secret is likely to occur in
// ordinary output, as "true", "admin" and "8080" do.
const DistinctLength = 8

// TooShort returns the sorted names of the values that masking would also find where
// they are not meant. Space around a value does not count, as it is masked without it too.
func TooShort(values map[string]string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(values)), func(name string) bool {
		return values[name] == "" || len(strings.TrimSpace(values[name])) >= DistinctLength
	})
}

// Secrets is what to mask in one run, and which of it has been seen. It is
// safe for concurrent use.
type Secrets struct {
	forms []form
	// folded also has the forms in lower case, which is how they come out of a DNS name.
	folded []form

	mu   sync.Mutex
	seen map[string]bool
}

// form is one spelling of a secret.
type form struct {
	name string
	text []byte
}

// NewSecrets prepares to mask values, which are keyed by their variables' names.
func NewSecrets(values map[string]string) *Secrets {
	s := &Secrets{seen: map[string]bool{}}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		for _, text := range spellings(values[name]) {
			s.forms = append(s.forms, form{name, []byte(text)})
			s.folded = append(s.folded, form{name, []byte(text)}, form{name, []byte(strings.ToLower(text))})
		}
	}
	return s
}

// SecretsAmong is NewSecrets for those of variables, each NAME=VALUE, that have
// one of these names. The last setting of a name counts.
func SecretsAmong(variables, names []string) *Secrets {
	values := map[string]string{}
	for _, entry := range variables {
		if name, value, set := strings.Cut(entry, "="); set && slices.Contains(names, name) {
			values[name] = value
		}
	}
	return NewSecrets(values)
}

// Seen returns the sorted names of the secrets that were masked. It is never nil.
func (s *Secrets) Seen() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return append([]string{}, slices.Sorted(maps.Keys(s.seen))...)
}

func (s *Secrets) note(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen[name] = true
}

// Text masks one whole string, such as a host name that the command asked for.
func (s *Secrets) Text(text string) string {
	if len(s.forms) == 0 {
		return text
	}
	var out strings.Builder
	m := Masker{dst: &out, secrets: s, forms: s.folded, held: []byte(text)}
	_ = m.Flush() // a Builder takes everything
	return out.String()
}

func spellings(value string) []string {
	// A terminal turns each newline into two characters, and a shell drops the last one.
	all := []string{value, strings.TrimSpace(value), strings.ReplaceAll(value, "\n", "\r\n")}
	all = append(all, spelling.Escaped(value)...)
	for _, text := range spelling.Base64(value) {
		if len(text) >= shortestEncoding {
			all = append(all, text)
		}
	}
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(text string) bool { return text == "" })
}
