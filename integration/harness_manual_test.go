//go:build integration

package integration

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
)

// example is a fenced block of the README or of a page in docs.
type example struct{ place, language, text string }

func (h *host) examples(patterns ...string) (all []example) {
	fenced := regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	for _, pattern := range patterns {
		pages, err := filepath.Glob(h.checkout(pattern))
		h.must(err)
		for _, page := range pages {
			text := h.read(page)
			for _, at := range fenced.FindAllStringSubmatchIndex(text, -1) {
				place := fmt.Sprintf("%s:%d", filepath.Base(page), 1+strings.Count(text[:at[0]], "\n"))
				all = append(all, example{place, text[at[2]:at[3]], text[at[4]:at[5]]})
			}
		}
	}
	return all
}
