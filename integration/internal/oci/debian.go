package oci

import (
	"archive/tar"
	"crypto/md5"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

const dpkgFolder = "/var/lib/dpkg"

// Debian is an image of this machine's installed packages, in which dpkg and apt work. Its layers are the
// essential packages with apt; curl, Python, pip and pytest; and what their install scripts would have made.
// It has no source for apt, and trusts only roots, which is PEM.
func Debian(roots string) (Image, error) {
	packages, err := installed()
	if err != nil {
		return Image{}, err
	}
	base := []string{"apt", "mawk"}
	for _, name := range slices.Sorted(maps.Keys(packages)) {
		if packages[name].field("Essential") == "yes" {
			base = append(base, name)
		}
	}
	image := Image{Config: Config{Env: []string{searchPath}, Cmd: []string{"bash"}}}
	b := builder{packages: packages, taken: map[string]bool{}}
	for _, names := range [][]string{base, {"ca-certificates", "curl", "python3-pip", "python3-pytest"}} {
		b.layer = nil
		for _, name := range names {
			if err := b.addPackage(name); err != nil {
				return Image{}, err
			}
		}
		image.Layers = append(image.Layers, b.layer)
	}
	return image.With(generated(b.status.String(), roots)...), nil
}

func generated(status, roots string) Layer {
	layer := Layer{
		File("var/lib/dpkg/status", status), File("var/lib/dpkg/info/format", "1\n"),
		File("var/lib/dpkg/triggers/Unincorp", ""), File("var/lib/dpkg/available", ""),
		Folder("var/lib/dpkg/updates"), Folder("var/lib/dpkg/alternatives"), Folder("etc/alternatives"), Folder("var/cache/debconf"),
		Folder("usr/local/bin"), Folder("usr/local/sbin"), Folder("opt"), Symlink("var/run", "/run"), Symlink("usr/bin/awk", "mawk"),
		File("etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
		File("etc/ca-certificates.conf", ""), File("usr/local/share/ca-certificates/lab.crt", roots),
		File("etc/ssl/certs/ca-certificates.crt", roots),
		// As in the images that Python's makers publish, pip may install into the system.
		File("etc/pip.conf", "[global]\nbreak-system-packages = true\ndisable-pip-version-check = true\n"),
	}
	for _, name := range []string{"passwd", "group"} {
		entry := File("etc/"+name, "")
		entry.From = "/usr/share/base-passwd/" + name + ".master"
		layer = append(layer, entry)
	}
	return layer
}

// stanza is a package's part of dpkg's status file.
type stanza string

func (s stanza) field(name string) string {
	_, rest, _ := strings.Cut("\n"+string(s), "\n"+name+": ")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// relations returns the names in a field such as Depends: one list of alternatives for each relation.
func (s stanza) relations(field string) (all [][]string) {
	for relation := range strings.SplitSeq(s.field(field), ",") {
		var names []string
		for alternative := range strings.SplitSeq(relation, "|") {
			if words := strings.Fields(alternative); len(words) > 0 {
				names = append(names, strings.TrimSuffix(words[0], ":any"))
			}
		}
		if names != nil {
			all = append(all, names)
		}
	}
	return all
}

// installed returns the packages by their names, and by the names that they provide.
func installed() (map[string]stanza, error) {
	status, err := os.ReadFile(dpkgFolder + "/status")
	packages := map[string]stanza{}
	for text := range strings.SplitSeq(string(status), "\n\n") {
		s := stanza(text)
		if !strings.HasSuffix(s.field("Status"), " installed") {
			continue
		}
		packages[s.field("Package")] = s
		for _, provided := range s.relations("Provides") {
			if packages[provided[0]] == "" {
				packages[provided[0]] = s
			}
		}
	}
	return packages, err
}

type builder struct {
	packages map[string]stanza
	taken    map[string]bool // names of packages, and paths
	status   strings.Builder
	layer    Layer
}

// addPackage adds a package and all that it depends on.
func (b *builder) addPackage(alternatives ...string) error {
	found := slices.IndexFunc(alternatives, func(name string) bool { return b.packages[name] != "" })
	if found < 0 {
		return fmt.Errorf("the package %s is not installed", alternatives[0])
	}
	s := b.packages[alternatives[found]]
	name := s.field("Package")
	if b.taken[name] {
		return nil
	}
	b.taken[name] = true
	for _, needed := range append(s.relations("Pre-Depends"), s.relations("Depends")...) {
		if err := b.addPackage(needed...); err != nil {
			return err
		}
	}
	b.status.WriteString(string(s) + "\n\n")
	if s.field("Multi-Arch") == "same" {
		name += ":" + s.field("Architecture")
	}
	info := dpkgFolder + "/info/" + name
	list, err := os.ReadFile(info + ".list")
	for _, kind := range strings.Fields("list md5sums conffiles preinst postinst prerm postrm") {
		b.addPath(info + "." + kind)
	}
	manuals := regexp.MustCompile(`^/usr/share/(doc|man|info|locale|lintian)/`)
	for path := range strings.SplitSeq(string(list), "\n") {
		if path == "" || manuals.MatchString(path) || s.changed(path) {
			continue
		}
		b.addPath(path)
		if filepath.Ext(path) == ".py" { // Without its compiled files, pip takes seconds to start.
			b.addCompiled(filepath.Dir(path) + "/__pycache__")
		}
	}
	return err
}

// changed reports whether path is a configuration file that is not as the package shipped it, and so may be private.
func (s stanza) changed(path string) bool {
	if !strings.HasPrefix(path, "/etc/") {
		return false
	}
	data, err := os.ReadFile(path)
	info, _ := os.Lstat(path)
	return err == nil && info.Mode().IsRegular() && !strings.Contains(string(s), fmt.Sprintf(" %s %x", path, md5.Sum(data)))
}

func (b *builder) addCompiled(folder string) {
	if !b.taken[folder] {
		files, _ := filepath.Glob(folder + "/*.pyc") // The pattern is valid.
		for _, file := range files {
			b.addPath(file)
		}
	}
}

// addPath adds what the host has at path, if anything, after its folders.
func (b *builder) addPath(path string) {
	if path = filepath.Clean(path); path == "/" || b.taken[path] {
		return
	}
	b.addPath(filepath.Dir(path))
	// Packages list /bin/sh, though /bin is a link.
	if folder, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil && folder != filepath.Dir(path) {
		b.addPath(filepath.Join(folder, filepath.Base(path)))
		return
	}
	b.taken[path] = true
	info, err := os.Lstat(path)
	if err != nil {
		return
	}
	target, _ := os.Readlink(path) // It is empty for all but links.
	header, err := tar.FileInfoHeader(info, target)
	if err != nil {
		return
	}
	// Python compares whole seconds with those in a compiled file, and the archive would round up.
	header.Name, header.ModTime = path[1:], time.Unix(info.ModTime().Unix(), 0)
	entry := Entry{Header: *header}
	if info.Mode().IsRegular() {
		entry.From = path
	}
	b.layer = append(b.layer, entry)
}
