// Package credential keeps secrets out of the sandbox. The command gets a
// placeholder, which is replaced in its requests, and put back in the answers.
package credential

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/postern/postern/policy"
)

// The bounds of a value's length. Ordinary text would often contain a shorter one.
const (
	shortestValue = 6
	longestValue  = 16 << 10
)

// knownPrefixes are the public beginnings of tokens, which clients check. A longer one comes before its own prefix.
const knownPrefixes = `github_pat_ ghp_ gho_ ghu_ ghs_ ghr_ glpat- gldt- glrt- glcbt- npm_ pypi- hf_ dckr_pat_
	sk-ant-api03- sk-ant-oat01- sk-ant-admin01- sk-ant- sk-proj- sk-svcacct- sk-admin- sk-or-v1- sk- gsk_ xai- pplx- r8_
	sk_live_ sk_test_ rk_live_ rk_test_ xoxb- xoxp- xapp- AIza ya29. dop_v1_ hvs. lin_api_ ntn_ sntrys_ shpat_ SG.`

// Secret is a credential with its value. An optional one that is not set has none, and then
// every value in its headers is foreign.
type Secret struct {
	policy.Credential
	Value string
}

// Check says why a value cannot be used as a credential. The error does not repeat any of it.
func Check(value string) error {
	switch {
	case strings.ContainsFunc(value, unicode.IsControl):
		return errors.New("has a line break or another control character inside, which a header cannot hold")
	case len(value) < shortestValue:
		return fmt.Errorf("is shorter than %d bytes, so it cannot be told from other text in an answer", shortestValue)
	case len(value) > longestValue:
		return fmt.Errorf("is longer than %d bytes, which is too long for a header", longestValue)
	}
	return nil
}

// Placeholder returns what the command gets. It depends only on the name, the value's length and its known
// prefix. So it reveals nothing else, and one that was saved in a file works in later runs, with a new token too.
func (s Secret) Placeholder() string {
	const marker = "postern"
	text := knownPrefix(s.Value)
	if len(s.Value)-len(text) >= 2*len(marker) {
		text += marker
	}
	sum := sha256.Sum256([]byte(s.Name))
	return fill(text, hex.EncodeToString(sum[:]), len(s.Value))
}

func knownPrefix(value string) string {
	for prefix := range strings.FieldsSeq(knownPrefixes) {
		if strings.HasPrefix(value, prefix) && len(value) >= len(prefix)+shortestValue {
			return prefix
		}
	}
	return ""
}

// fill cuts text to length, or extends it by repeating filler.
func fill(text, filler string, length int) string {
	return (text + strings.Repeat(filler, length/len(filler)+1))[:length]
}

// Set holds a run's credentials. It never changes, and nil is an empty set.
type Set struct {
	secrets []entry
	forms   *forms
}

type entry struct {
	Secret
	placeholder string
}

// NewSet takes secrets whose values are empty or have passed [Check].
func NewSet(secrets []Secret) *Set {
	s := &Set{}
	for _, secret := range secrets {
		if len(secret.Headers) == 0 {
			secret.Headers = []string{"Authorization", "X-Api-Key"}
		}
		s.secrets = append(s.secrets, entry{secret, secret.Placeholder()})
	}
	s.forms = newForms(s.secrets)
	return s
}

// Covers reports whether any credential is for host, a normalised name or an address.
func (s *Set) Covers(host string) bool {
	return s != nil && slices.ContainsFunc(s.secrets, func(e entry) bool { return e.Covers(host) })
}

// Scrub returns text with the placeholder wherever it has a secret, in any spelling. The length stays the same.
func (s *Set) Scrub(text string) string {
	if s == nil {
		return text
	}
	raw := []byte(text)
	found := s.forms.find(raw)
	if len(found) == 0 {
		return text
	}
	for _, m := range found {
		copy(raw[m.at:], m.replacement)
	}
	return string(raw)
}
