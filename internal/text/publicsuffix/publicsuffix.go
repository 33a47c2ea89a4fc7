// Package publicsuffix says under which domains anyone can get a name.
//
// The list is that of golang.org/x/net/publicsuffix. That package cannot say
// whether a domain has a suffix below it, and it imports net/http, which every
// start would then initialise.
package publicsuffix

import (
	_ "embed"
	"slices"
	"sort"
	"strings"
)

//go:generate go test -run ^TestListMatchesItsSource$ -update

// list has comment lines, and then the rules of two labels or more, sorted and
// with their labels reversed, as in "uk.co".
//
//go:embed list.txt
var list string

// Is reports whether domain, which has two labels or more, is a public suffix.
func Is(domain string) bool {
	_, parent, _ := strings.Cut(domain, ".")
	return has(domain) || has("*."+domain) || has("*."+parent) && !has("!"+domain)
}

// Below returns a public suffix that is a subdomain of domain, if there is one.
func Below(domain string) (string, bool) {
	key := reverse(domain) + "."
	rule := firstFrom(key)
	return strings.TrimPrefix(reverse(rule), "*."), strings.HasPrefix(rule, key)
}

func has(rule string) bool { return firstFrom(reverse(rule)) == reverse(rule) }

// firstFrom returns the first line that does not sort before key.
func firstFrom(key string) string {
	return lineAt(sort.Search(len(list), func(i int) bool { return lineAt(i) >= key }))
}

func lineAt(offset int) string {
	line, _, _ := strings.Cut(list[strings.LastIndexByte(list[:offset], '\n')+1:], "\n")
	return line
}

func reverse(name string) string {
	labels := strings.Split(name, ".")
	slices.Reverse(labels)
	return strings.Join(labels, ".")
}
