package policy

import (
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

const (
	localhostName  = "localhost"
	maxNameLength  = 253
	maxLabelLength = 63
)

// NormalizeName returns a host name in lower-case ASCII without a trailing dot.
// It reports false for what is no host name, such as an address or a wildcard.
func NormalizeName(name string) (string, bool) {
	name, flaw := normalizeName(name)
	return name, flaw == ""
}

// normalizeName returns either the name or what is wrong with it.
func normalizeName(name string) (normal, flaw string) {
	const tooLong = "it is longer than 253 characters"
	if len(name) > utf8.UTFMax*maxNameLength {
		return "", tooLong
	}
	if strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }) {
		// Strict rules would refuse the underscore, which real names have.
		ascii, err := idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false)).ToASCII(name)
		if err != nil || !utf8.ValidString(name) {
			return "", "it is not a valid international name"
		}
		name = ascii
	}
	name = strings.ToLower(strings.TrimSuffix(name, "."))
	if len(name) > maxNameLength {
		return "", tooLong
	}
	// A hyphen elsewhere at the edge of a label breaks RFC 1123 too, but such names resolve.
	if strings.HasPrefix(name, "-") {
		return "", "it starts with a hyphen"
	}
	var label string
	for label = range strings.SplitSeq(name, ".") {
		if flaw := labelFlaw(label); flaw != "" {
			return "", flaw
		}
	}
	// Clients read 127.1 and 0x7f000001 as addresses, and never look them up.
	if digits, hex := strings.CutPrefix(label, "0x"); isDigits(label) || hex && strings.Trim(digits, "0123456789abcdef") == "" {
		return "", "it ends in a number, but is not a valid address"
	}
	return name, ""
}

func labelFlaw(label string) string {
	switch {
	case label == "":
		return "it has an empty label"
	case len(label) > maxLabelLength:
		return "it has a label longer than 63 characters"
	case strings.ContainsFunc(label, func(r rune) bool { return !isLower(r) && !isDigit(r) && r != '-' && r != '_' }):
		return "a name has only letters, digits, hyphens, underscores and dots"
	}
	return ""
}

func isLower(r rune) bool { return 'a' <= r && r <= 'z' }
func isUpper(r rune) bool { return 'A' <= r && r <= 'Z' }
func isDigit(r rune) bool { return '0' <= r && r <= '9' }

func isDigits(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool { return !isDigit(r) })
}

// cutWildcard splits "**.d.example" into "**." and "d.example".
func cutWildcard(pattern string) (stars, name string) {
	for _, stars := range [...]string{"*.", "**."} {
		if name, ok := strings.CutPrefix(pattern, stars); ok {
			return stars, name
		}
	}
	return "", pattern
}

// serviceOwner returns the name behind "_service._proto.", or "".
func serviceOwner(name string) string {
	service, rest, _ := strings.Cut(name, ".")
	proto, owner, _ := strings.Cut(rest, ".")
	if strings.HasPrefix(service, "_") && (proto == "_tcp" || proto == "_udp" || proto == "_tls" || proto == "_sctp") {
		return owner
	}
	return ""
}
