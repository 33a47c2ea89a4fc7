package mutants

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
)

// mutant is postern without one safeguard: in file, from is replaced by to.
// test is the name of the test that has to notice, in whichever package.
type mutant struct{ safeguard, test, file, from, to string }

var mutants = slices.Concat(networkMutants, policyMutants, sandboxMutants, authorityMutants, filesMutants, authoringMutants,
	poolMutants, credentialMutants, gitMutants, httpproxyMutants, recordMutants, serverMutants,
	sourceMutants, layerMutants, imageCacheMutants, rootMutants, imageInitMutants, imageTrustMutants)

const checkout = "../.."

// testFolders maps the name of each test in the checkout to the folders that have one of that name.
var testFolders = sync.OnceValues(func() (map[string][]string, error) {
	folders, source := map[string][]string{}, os.DirFS(checkout)
	declaration := regexp.MustCompile(`(?m)^func (Test\w+)\(`)
	err := fs.WalkDir(source, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, "_test.go") {
			return err
		}
		text, err := fs.ReadFile(source, name)
		for _, match := range declaration.FindAllStringSubmatch(string(text), -1) {
			folders[match[1]] = append(folders[match[1]], filepath.Dir(name))
		}
		return err
	})
	return folders, err
})

// findTest returns the mutant's test and its folder. Of several tests with one
// name, it takes the one in the changed file's package.
func (m mutant) findTest(t *testing.T) (folder, test string) {
	t.Helper()
	all, err := testFolders()
	if err != nil {
		t.Fatal(err)
	}
	test = m.test
	folders := all[test]
	if slices.Contains(folders, filepath.Dir(m.file)) {
		return filepath.Dir(m.file), test
	}
	if len(folders) != 1 {
		t.Fatalf("want one test named %s, found it in %q", test, folders)
	}
	return folders[0], test
}

// source returns the changed file.
func (m mutant) source(t *testing.T) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(checkout, m.file))
	if n := strings.Count(string(data), m.from); err != nil || n != 1 {
		t.Fatalf("want %q once in %s, found it %d times (%v)", m.from, m.file, n, err)
	}
	return strings.Replace(string(data), m.from, m.to, 1)
}

func TestEachChangeStillApplies(t *testing.T) {
	for _, m := range mutants {
		t.Run(m.safeguard, func(t *testing.T) {
			m.source(t)
			m.findTest(t)
		})
	}
}
