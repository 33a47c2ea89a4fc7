package harness

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
)

// Example is a fenced block of the README or of a page in docs.
type Example struct{ Place, Language, Text string }

func (h *Host) Examples(patterns ...string) (all []Example) {
	fenced := regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	for _, pattern := range patterns {
		pages, err := filepath.Glob(h.Checkout(pattern))
		h.Must(err)
		for _, page := range pages {
			text := h.Read(page)
			for _, at := range fenced.FindAllStringSubmatchIndex(text, -1) {
				place := fmt.Sprintf("%s:%d", filepath.Base(page), 1+strings.Count(text[:at[0]], "\n"))
				all = append(all, Example{place, text[at[2]:at[3]], text[at[4]:at[5]]})
			}
		}
	}
	return all
}
