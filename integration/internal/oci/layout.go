// Package oci makes container images for the tests and the benchmarks, with no network.
// It shares no code with the product's reader.
package oci

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// Tag is the tag of the one image in each layout.
const Tag = "v1"

// Entry is a member of a layer. A regular file holds Text, or else the host's file From.
type Entry struct {
	tar.Header
	Text, From string
}

// File is a file that is not executable. With the right name it is a whiteout.
func File(name, text string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644}, Text: text}
}

// Script is an executable file.
func Script(name, text string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o755}, Text: text}
}

// Copy is an executable file with the contents of one of the host's.
func Copy(name, from string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o755}, From: from}
}

// Folder is a folder.
func Folder(name string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: 0o755}}
}

// Symlink is a symbolic link.
func Symlink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}}
}

// Layer lists its entries in the archive's order.
type Layer []Entry

// Config is what an image says about how to run it.
type Config struct {
	Env, Entrypoint, Cmd []string `json:",omitempty"`
	WorkingDir, User     string   `json:",omitempty"`
}

// Image describes an image for this machine's platform.
type Image struct {
	Config
	Layers []Layer
	Gzip   bool
}

// With returns the image with one more layer.
func (i Image) With(entries ...Entry) Image {
	i.Layers = append(slices.Clip(i.Layers), entries)
	return i
}

// Descriptor names a blob.
type Descriptor struct {
	MediaType   string            `json:"mediaType"`
	Digest      string            `json:"digest"`
	Size        int64             `json:"size"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

// Layout is an image in a folder.
type Layout struct {
	Dir              string
	Manifest, Config Descriptor
	Layers           []Descriptor
}

// Ref is the layout as a value of --image.
func (l Layout) Ref() string { return "oci:" + l.Dir + ":" + Tag }

// Blob is the path of a blob.
func (l Layout) Blob(d Descriptor) string {
	return filepath.Join(l.Dir, "blobs", strings.Replace(d.Digest, ":", "/", 1))
}

// Write makes dir a layout that holds the image.
func (i Image) Write(dir string) (l Layout, err error) {
	l.Dir = dir
	if err := os.MkdirAll(dir+"/blobs/sha256", 0o755); err != nil {
		return l, err
	}
	diffIDs := []string{}
	for _, layer := range i.Layers {
		blob, diffID, err := l.addLayer(layer, i.Gzip)
		if err != nil {
			return l, err
		}
		l.Layers, diffIDs = append(l.Layers, blob), append(diffIDs, diffID)
	}
	type object = map[string]any
	l.Config, err = l.addJSON("config", object{
		"os": "linux", "architecture": runtime.GOARCH, "config": i.Config, "rootfs": object{"type": "layers", "diff_ids": diffIDs},
	})
	if err != nil {
		return l, err
	}
	l.Manifest, err = l.addJSON("manifest", object{
		"schemaVersion": 2, "mediaType": typePrefix + "manifest.v1+json", "config": l.Config, "layers": l.Layers,
	})
	tagged := l.Manifest
	tagged.Annotations = map[string]string{"org.opencontainers.image.ref.name": Tag}
	index, indexErr := json.Marshal(object{"schemaVersion": 2, "manifests": []Descriptor{tagged}})
	return l, errors.Join(err, indexErr, os.WriteFile(dir+"/index.json", index, 0o644),
		os.WriteFile(dir+"/oci-layout", []byte(`{"imageLayoutVersion": "1.0.0"}`), 0o644))
}

const typePrefix = "application/vnd.oci.image."

func (l Layout) add(kind string, write func(io.Writer) error) (Descriptor, error) {
	file, err := os.Create(l.Dir + "/new")
	if err != nil {
		return Descriptor{}, err
	}
	hash := sha256.New()
	out := bufio.NewWriterSize(io.MultiWriter(file, hash), 1<<20)
	err = errors.Join(write(out), out.Flush())
	size, sizeErr := file.Seek(0, io.SeekCurrent)
	d := Descriptor{MediaType: typePrefix + kind, Digest: fmt.Sprintf("sha256:%x", hash.Sum(nil)), Size: size}
	return d, errors.Join(err, sizeErr, file.Close(), os.Rename(file.Name(), l.Blob(d)))
}

func (l Layout) addJSON(kind string, value any) (Descriptor, error) {
	return l.add(kind+".v1+json", func(out io.Writer) error { return json.NewEncoder(out).Encode(value) })
}

func (l Layout) addLayer(layer Layer, compress bool) (blob Descriptor, diffID string, err error) {
	if !compress {
		blob, err = l.add("layer.v1.tar", layer.WriteTar)
		return blob, blob.Digest, err
	}
	hash := sha256.New()
	blob, err = l.add("layer.v1.tar+gzip", func(out io.Writer) error {
		zip, _ := gzip.NewWriterLevel(out, gzip.BestSpeed) // The level is valid.
		return errors.Join(layer.WriteTar(io.MultiWriter(zip, hash)), zip.Close())
	})
	return blob, fmt.Sprintf("sha256:%x", hash.Sum(nil)), err
}

// WriteTar writes the layer, uncompressed.
func (layer Layer) WriteTar(out io.Writer) error {
	archive := tar.NewWriter(out)
	for _, e := range layer {
		if err := e.write(archive); err != nil {
			return fmt.Errorf("%s: %w", e.Name, err)
		}
	}
	return archive.Close()
}

func (e Entry) write(archive *tar.Writer) (err error) {
	data := []byte(e.Text)
	if e.From != "" {
		if data, err = os.ReadFile(e.From); err != nil {
			return err
		}
	}
	e.Size = int64(len(data))
	if err := archive.WriteHeader(&e.Header); err != nil {
		return err
	}
	_, err = archive.Write(data)
	return err
}
