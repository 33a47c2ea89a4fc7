package credential

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// longestWord bounds the text beside a placeholder, such as "Bearer" or the password "x-oauth-basic".
// Another account's token does not fit.
const longestWord = 16

// Swapped returns the headers of a request to host that hold a placeholder, with the
// secret in its place. It changes nothing. It fails if one of those headers has anything else.
func (s *Set) Swapped(host string, request *http.Request) (http.Header, error) {
	byHeader := map[string]candidates{}
	for _, secret := range s.secrets {
		if secret.Covers(host) {
			for _, name := range secret.Headers {
				byHeader[name] = append(byHeader[name], secret)
			}
		}
	}
	swapped := http.Header{}
	for _, name := range slices.Sorted(maps.Keys(byHeader)) {
		secrets, values := byHeader[name], request.Header[name]
		_, inTrailer := request.Trailer[name]
		if inTrailer || len(values) > 1 || hasAlias(request.Header, name) {
			return nil, secrets.foreign(name)
		}
		if len(values) == 0 || values[0] == "" {
			continue
		}
		value, ok := secrets.swap(values[0])
		if !ok {
			return nil, secrets.foreign(name)
		}
		swapped[name] = []string{value}
	}
	return swapped, nil
}

// hasAlias reports whether another header differs from name only by underscores, which CGI servers read as hyphens.
func hasAlias(header http.Header, name string) bool {
	plain := strings.ReplaceAll(name, "_", "-")
	for other := range header {
		if other != name && len(other) == len(name) && strings.EqualFold(strings.ReplaceAll(other, "_", "-"), plain) {
			return true
		}
	}
	return false
}

// candidates are the secrets that one header may hold.
type candidates []entry

func (c candidates) foreign(header string) error {
	var names []string
	for _, secret := range c {
		names = append(names, "$"+secret.Name)
	}
	return fmt.Errorf("on this host, the header %s may be sent once, and only with the value of %s",
		header, strings.Join(names, " or "))
}

// lookUp returns the secret for a placeholder, or else text itself.
func (c candidates) lookUp(text string) (_ string, found bool) {
	for _, secret := range c {
		if text == secret.placeholder && text != "" {
			return secret.Value, true
		}
	}
	return text, false
}

// swap accepts a placeholder alone, after one word such as "Bearer " or "token=", or in Basic authentication.
func (c candidates) swap(value string) (string, bool) {
	end := strings.IndexAny(value, " =")
	if end < 0 {
		return c.lookUp(value)
	}
	word, rest := value[:end], strings.TrimLeft(value[end+1:], " ")
	if len(word) > longestWord || strings.ContainsAny(word, ",;\t") {
		return "", false
	}
	swapped, found := c.lookUp(rest)
	if !found && strings.EqualFold(word, "Basic") {
		swapped, found = c.swapBasic(rest)
	}
	return value[:end+1] + swapped, found
}

// swapBasic refuses what looks like a token beside the placeholder, as a server may take either part for one.
func (c candidates) swapBasic(encoded string) (string, bool) {
	decoded, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return "", false
	}
	user, password, hasColon := strings.Cut(string(decoded), ":")
	user, inUser := c.lookUp(user)
	password, inPassword := c.lookUp(password)
	ok := inUser && (inPassword || len(password) <= longestWord) || inPassword && knownPrefix(user) == ""
	if hasColon {
		user += ":"
	}
	return base64.StdEncoding.EncodeToString([]byte(user + password)), ok
}
