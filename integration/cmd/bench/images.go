package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/integration/internal/lab"
	"github.com/postern/postern/integration/internal/oci"
)

// pushed is an image in the lab's registry.
type pushed struct {
	name, ref string
	layout    oci.Layout
}

// gallery has the images that the measurements share.
var gallery struct {
	once                   sync.Once
	err                    error
	registry               *oci.Registry
	busybox, debian, large pushed
}

func pushImages(l *lab.Lab) error {
	gallery.once.Do(func() { gallery.err = fillGallery(l) })
	return gallery.err
}

func fillGallery(l *lab.Lab) error {
	dir, err := os.MkdirTemp(l.Dir, "images-")
	if err != nil {
		return err
	}
	if gallery.registry, err = oci.StartRegistry(l, dir, oci.Open); err != nil { // It ends with the lab.
		return err
	}
	busybox, busyboxErr := oci.Static()
	debian, debianErr := oci.Debian("")
	if err := errors.Join(busyboxErr, debianErr); err != nil {
		return err
	}
	// A file is longer than gzip's window, so that repeating it does not help compression.
	var text strings.Builder
	for text.Len() < 40<<10 {
		text.WriteString(strings.Repeat(rand.Text(), 2))
	}
	var bulk oci.Layer
	for n := range 20_000 {
		bulk = append(bulk, oci.File(fmt.Sprintf("opt/%d/%d", n/100, n), text.String()))
	}
	push := func(name string, image oci.Image) (p pushed) {
		image.Gzip, p.name = true, name
		if err == nil {
			p.layout, err = image.Write(dir + "/" + name)
		}
		if err == nil {
			p.ref, err = gallery.registry.Push(p.layout, name+":"+oci.Tag)
		}
		return p
	}
	gallery.busybox, gallery.debian, gallery.large = push("busybox", busybox), push("debian", debian), push("large", debian.With(bulk...))
	return err
}

// imageStart times a start in a small and in a large image, once each program has it.
func imageStart(l *lab.Lab) (t table, err error) {
	if err := pushImages(l); err != nil {
		return nil, err
	}
	podman, err := newPodman(l)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, podman.close()) }()
	ours, theirs := []sandbox{postern(l).as("a plain run")}, []sandbox{}
	for _, image := range []pushed{gallery.busybox, gallery.large} {
		root := image.layout.Dir + "/root"
		commands := [][]string{{l.Postern, "image", "pull", image.ref}, podman.argv("pull", image.ref), {"mkdir", root}}
		for _, layer := range image.layout.Layers {
			commands = append(commands, []string{"tar", "-xf", image.layout.Blob(layer), "-C", root})
		}
		for _, argv := range append(commands, []string{"sync", "--file-system", root}) {
			if _, err := output(argv...); err != nil {
				return nil, err
			}
		}
		ours = append(ours, postern(l, "--image", image.ref).as("postern, "+image.name))
		theirs = append(theirs, runc(l, root).as("runc, "+image.name), podman.run(image.ref).as("podman, "+image.name))
	}
	before := len(gallery.registry.Requests())
	if t, err = starts(*rounds, slices.Concat(ours, theirs)...); err != nil {
		return nil, err
	}
	requests := row{what: "requests to the registry", value: float64(len(gallery.registry.Requests()) - before)}
	return append(t, t.ratio(1, 0).atMost(1.2), t.ratio(2, 0).atMost(1.2), requests.atMost(0)), nil
}

// imagePull takes the time and the peak memory of a pull into an empty cache, at two sizes.
func imagePull(l *lab.Lab) (table, error) {
	if err := pushImages(l); err != nil {
		return nil, err
	}
	var seconds, memory table
	for _, image := range []pushed{gallery.debian, gallery.large} {
		var took, peaks [2][]float64
		for range *rounds/20 + 1 {
			podman, err := newPodman(l)
			if err != nil {
				return nil, err
			}
			for side, argv := range [][]string{
				{"env", "POSTERN_IMAGES=" + podman.dir + "/postern", l.Postern, "image", "pull", image.ref}, podman.argv("pull", image.ref),
			} {
				s, mib, pullErr := timeAndPeak(podman.dir, argv)
				took[side], peaks[side], err = append(took[side], s), append(peaks[side], mib), errors.Join(err, pullErr)
			}
			if err := errors.Join(err, podman.close()); err != nil {
				return nil, err
			}
		}
		for side, name := range []string{"postern, ", "podman, "} {
			seconds = append(seconds, row{what: name + image.name, value: median(took[side]), unit: "s"})
			memory = append(memory, row{what: name + image.name, value: median(peaks[side]), unit: "MiB"})
		}
	}
	return append(append(seconds, memory...), memory.ratio(2, 0)), nil
}

// timeAndPeak asks GNU time for the memory, because the peak of a child of this process includes this process's.
func timeAndPeak(dir string, argv []string) (seconds, mib float64, err error) {
	if _, err := output("sync", "--file-system", dir); err != nil {
		return 0, 0, err
	}
	began := time.Now()
	_, err = output(append([]string{"time", "--format", "%M", "--output", dir + "/peak"}, argv...)...)
	seconds = time.Since(began).Seconds()
	text, readErr := os.ReadFile(dir + "/peak")
	kib, parseErr := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
	return seconds, kib / 1024, errors.Join(err, readErr, parseErr)
}
