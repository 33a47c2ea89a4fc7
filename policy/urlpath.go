package policy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/postern/postern/internal/text/glob"
)

// Paths and their patterns are compared after percent-decoding. A path has no control
// bytes, so two of them are free to stand for characters that must lose their meaning.
const (
	quotedSlash = "\x01" // %2F
	quotedStar  = "\x02" // %2A, and any * in a request
)

const maxRequestPath = 8192

// decodePath decodes a path or a pattern, or says why servers could disagree on what it names.
func decodePath(raw string) (path, flaw string) {
	path, wellFormed := unescape(raw)
	switch {
	case !strings.HasPrefix(raw, "/"):
		return "", "it does not start with a slash"
	case strings.ContainsFunc(raw, isControl), strings.ContainsAny(raw, "?#"):
		return "", "it has a control character, a ? or a #"
	case !wellFormed:
		return "", "it has a % that two hexadecimal digits do not follow"
	case strings.Contains(raw, "//"):
		return "", "it has an empty segment"
	}
	for _, r := range readingsOf(path) {
		if flaw := readingFlaw(r.apply(path)); flaw != "" {
			return "", flaw
		}
	}
	twice, _ := unescape(path)
	if thrice, _ := unescape(twice); thrice != twice {
		return "", "it is encoded more than twice"
	}
	return path, ""
}

// decodeRequestPath is decodePath for a path in which * is an ordinary character.
func decodeRequestPath(raw string) (path string, ok bool) {
	if len(raw) > maxRequestPath {
		return "", false
	}
	path, flaw := decodePath(raw)
	return strings.ReplaceAll(path, "*", quotedStar), flaw == ""
}

func readingFlaw(path string) string {
	switch {
	case strings.ContainsAny(path, "\\\x00"):
		return "it has a backslash or a control character"
	case !utf8.ValidString(path):
		return "it is not UTF-8 text"
	}
	for segment := range strings.SplitSeq(path, "/") {
		// Windows ignores spaces at the end of a name.
		if name := strings.TrimRight(segment, " "); name == "." || name == ".." {
			return "it has a . or .. segment"
		}
	}
	return ""
}

func isControl(r rune) bool { return r < ' ' || r == 0x7f }

// unescape decodes each valid escape, and reports whether all are valid. Every control byte becomes NUL.
func unescape(text string) (decoded string, wellFormed bool) {
	if !strings.Contains(text, "%") {
		return text, true
	}
	var out strings.Builder
	wellFormed = true
	for i := 0; i < len(text); i++ {
		if text[i] != '%' {
			out.WriteByte(text[i])
			continue
		}
		digits := text[i+1 : min(i+3, len(text))]
		b, err := strconv.ParseUint(digits, 16, 8)
		switch {
		case err != nil || len(digits) < 2:
			out.WriteByte('%')
			wellFormed = false
			continue
		case b == '/':
			out.WriteString(quotedSlash)
		case b == '*':
			out.WriteString(quotedStar)
		case isControl(rune(b)):
			out.WriteByte(0)
		default:
			out.WriteByte(byte(b))
		}
		i += 2
	}
	return out.String(), wellFormed
}

// encodePattern returns the one spelling that a decoded pattern has in a normalised rule.
func encodePattern(pattern string) string {
	var out strings.Builder
	for _, b := range []byte(pattern) {
		switch r := rune(b); {
		case b == quotedSlash[0]:
			out.WriteString("%2F")
		case b == quotedStar[0]:
			out.WriteString("%2A")
		case isLower(r), isUpper(r), isDigit(r), strings.ContainsRune("-._~!$&'()*+,;=:@/", r):
			out.WriteByte(b)
		default:
			fmt.Fprintf(&out, "%%%02X", b)
		}
	}
	return out.String()
}

// reading is one way in which a server, with the proxies before it, may take a decoded
// path. It is a set of steps, which apply in this order. The zero value changes nothing.
type reading uint8

const (
	decodeAgain reading = 1 << iota
	dropParamsFirst
	splitAtQuotedSlashes
	dropParamsLast
	mergeSlashes
	readingCount
)

// isPlain reports whether all readings of a decoded path are the same.
func isPlain(path string) bool { return !strings.ContainsAny(path, quotedSlash+";%") }

// readingsOf returns the readings that can matter for a decoded path, with the zero one first.
func readingsOf(path string) []reading {
	var steps reading
	if strings.Contains(path, "%") {
		steps = readingCount - 1
	}
	if strings.Contains(path, ";") {
		steps |= dropParamsFirst | dropParamsLast | mergeSlashes
	}
	if strings.Contains(path, quotedSlash) {
		steps |= splitAtQuotedSlashes | mergeSlashes
	}
	var all []reading
	for r := range steps + 1 {
		if r&^steps == 0 {
			all = append(all, r)
		}
	}
	return all
}

func (r reading) apply(path string) string {
	if r&decodeAgain != 0 {
		path, _ = unescape(path)
	}
	if r&dropParamsFirst != 0 {
		path = dropParams(path)
	}
	if r&splitAtQuotedSlashes != 0 {
		path = strings.ReplaceAll(path, quotedSlash, "/")
	}
	if r&dropParamsLast != 0 {
		path = dropParams(path)
	}
	for r&mergeSlashes != 0 && strings.Contains(path, "//") {
		path = strings.ReplaceAll(path, "//", "/")
	}
	return path
}

func dropParams(path string) string {
	if !strings.Contains(path, ";") {
		return path
	}
	segments := strings.Split(path, "/")
	for i := range segments {
		segments[i], _, _ = strings.Cut(segments[i], ";")
	}
	return strings.Join(segments, "/")
}

// looseForms returns every reading of a decoded path or pattern, in one case and without a final slash.
// Deny rules compare these, because many servers ignore both.
func looseForms(path string) []string {
	var forms []string
	for _, r := range readingsOf(path) {
		forms = append(forms, strings.ToLower(strings.ToUpper(strings.TrimRight(r.apply(path), "/"))))
	}
	slices.Sort(forms)
	return slices.Compact(forms)
}

// pathMatches is [glob.Match], except that * is not the nothing after a final
// slash: to many servers /labels/ is the list, and /labels/* is meant for its items.
func pathMatches(pattern, path string) bool { return comparePaths(glob.Match, pattern, path) }

// pathCovers reports whether, in every reading, the decoded pattern outer matches all that inner does.
func pathCovers(outer, inner string) bool {
	if isPlain(outer) && isPlain(inner) {
		return comparePaths(glob.Covers, outer, inner)
	}
	for _, r := range readingsOf(outer + inner) {
		if !comparePaths(glob.Covers, r.apply(outer), r.apply(inner)) {
			return false
		}
	}
	return true
}

func comparePaths(compare func(pattern, path string) bool, pattern, path string) bool {
	// Most patterns differ from a path before their first star, which is quick to see.
	fixed, _, _ := strings.Cut(pattern, "*")
	if !strings.HasPrefix(path, strings.TrimSuffix(fixed, "/")) || !compare(pattern, path) {
		return false
	}
	trimmed, hasSlash := strings.CutSuffix(path, "/")
	return !hasSlash || strings.HasSuffix(pattern, "/") || compare(pattern, trimmed)
}
