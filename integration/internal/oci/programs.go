package oci

import (
	"fmt"
	"os/exec"
	"regexp"
	"slices"
)

// Programs is an image of only these programs of the host's and their libraries, each at its path on the host.
func Programs(paths ...string) (Image, error) {
	out, err := exec.Command("ldd", paths...).CombinedOutput()
	if err != nil {
		return Image{}, fmt.Errorf("ldd: %w\n%s", err, out)
	}
	files := slices.Clone(paths)
	for _, library := range regexp.MustCompile(`(/\S+) \(0x`).FindAllStringSubmatch(string(out), -1) {
		files = append(files, library[1])
	}
	slices.Sort(files)
	var layer Layer
	for _, path := range slices.Compact(files) {
		layer = append(layer, Copy(path[1:], path))
	}
	return Image{Config: Config{Env: []string{searchPath}}, Layers: []Layer{layer}}, nil
}
