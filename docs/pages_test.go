package docs

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func eachPage(t *testing.T, check func(page, text string)) {
	pages, _ := filepath.Glob("*.md")
	for _, page := range append(pages, "../README.md", "../CONTRIBUTING.md", "../SECURITY.md") {
		check(page, read(t, page))
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	link, heading := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`), regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation := regexp.MustCompile(`[^\w -]`)
	eachPage(t, func(page, text string) {
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			target := page
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			_, err := os.Stat(target)
			found := err == nil && match[2] == ""
			if err == nil && !found {
				for _, title := range heading.FindAllStringSubmatch(read(t, target), -1) {
					found = found || match[2] == strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-")
				}
			}
			if !found {
				t.Errorf("%s: %s leads nowhere", page, match[0][1:])
			}
		}
	})
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	readme := read(t, "../README.md")
	eachPage(t, func(page, _ string) {
		if filepath.Dir(page) == "." && !strings.Contains(readme, "](docs/"+page+") |") {
			t.Errorf("%s is not in the README's table", page)
		}
	})
}

func TestNamedTestsExist(t *testing.T) {
	var source strings.Builder
	if err := filepath.WalkDir("..", func(name string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(name, "_test.go") {
			source.WriteString(read(t, name))
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	eachPage(t, func(page, text string) {
		for _, match := range regexp.MustCompile("`((?:Test|Fuzz)\\w+)`").FindAllStringSubmatch(text, -1) {
			if !strings.Contains(source.String(), "func "+match[1]+"(") {
				t.Errorf("%s names %s, which does not exist", page, match[1])
			}
		}
	})
}
