package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/internal/text/reference"
)

const (
	savedManifest = "manifest.json"
	// clockTick is more than the step of the clock that gives files their times.
	clockTick = 20 * time.Millisecond
)

// saved is an image in the manifest.json that every version of docker save writes.
type saved struct {
	Config   string
	RepoTags []string
	Layers   []string
}

// openArchiveFile returns the file and its stamp. Every write changes a file's ctime, which its owner cannot set.
func openArchiveFile(ref reference.Reference, caller account.Caller) (section, string, error) {
	file, stat, err := openRegular(caller, ref.Path)
	if errors.Is(err, unix.EISDIR) {
		return section{}, "", problem(code.InvalidValue, "for an OCI layout, write oci:PATH", "%s is a folder", ref.Path)
	}
	if err != nil {
		return section{}, "", fileProblem(ref.Path, err)
	}
	// A second write within one tick would keep the ctime, so let the tick pass before anything is read.
	time.Sleep(min(clockTick, clockTick-time.Since(time.Unix(stat.Ctim.Unix()))))
	return file, stampOf(ref, fmt.Sprint(stat.Dev, stat.Ino, stat.Size, stat.Mtim, stat.Ctim)), nil
}

func openArchive(ctx context.Context, ref reference.Reference, options Options) (*Image, error) {
	file, stamp, err := openArchiveFile(ref, options.Caller)
	if err != nil {
		return nil, err
	}
	if file, err = expand(ctx, file, options); err != nil {
		return nil, err
	}
	image, err := readArchive(ctx, ref, file)
	if err != nil {
		file.Close()
		return nil, err
	}
	image.Stamp, image.release = stamp, func() { file.Close() }
	return image, nil
}

func readArchive(ctx context.Context, ref reference.Reference, file section) (*Image, error) {
	files, err := listArchive(ctx, file)
	if err != nil {
		return nil, err
	}
	if _, err := files(savedManifest); err == nil {
		return files.savedImage(ref)
	}
	if _, err := files(oci.ImageIndexFile); err == nil {
		return files.image(ctx, ref)
	}
	return nil, problem(code.InvalidValue, "make it with docker save; for the output of docker export, unpack it and use --rootfs",
		"the archive has neither manifest.json nor index.json")
}

func (l layout) readFile(name string) ([]byte, error) {
	file, err := l(name)
	if err != nil {
		return nil, fileProblem(short(name), err)
	}
	return readDocument(file, short(name))
}

// namedDigest returns the digest that a file is named after, or "".
func namedDigest(name string) string {
	digest := "sha256:" + strings.TrimPrefix(strings.TrimSuffix(path.Base(name), ".json"), "sha256:")
	if reference.CheckDigest(digest) != nil {
		return ""
	}
	return digest
}

// savedImage returns an image whose digest is its configuration's, which covers the layers' content.
func (l layout) savedImage(ref reference.Reference) (*Image, error) {
	data, err := l.readFile(savedManifest)
	if err != nil {
		return nil, err
	}
	var entries []saved
	if err := decode(data, savedManifest, &entries); err != nil {
		return nil, err
	}
	entry, err := findSaved(entries, ref.Digest)
	if err != nil {
		return nil, err
	}
	if data, err = l.readFile(entry.Config); err != nil {
		return nil, err
	}
	for _, digest := range []string{namedDigest(entry.Config), ref.Digest} {
		if digest != "" && digest != digestOf(data) {
			return nil, mismatch("the configuration does not match the digest %s", digest)
		}
	}
	image, err := configure(data, len(entry.Layers))
	if err != nil {
		return nil, err
	}
	image.Digest = digestOf(data)
	for i, name := range entry.Layers {
		file, err := l(name)
		if err != nil {
			return nil, fileProblem(short(name), err)
		}
		layer := &image.Layers[i]
		layer.Size, layer.digest = file.Size(), namedDigest(name)
		layer.open = func(context.Context) (io.ReadCloser, error) { return l(name) }
	}
	return image, nil
}

func findSaved(entries []saved, digest string) (saved, error) {
	if len(entries) == 1 {
		return entries[0], nil
	}
	var names []string
	for _, entry := range entries {
		id := namedDigest(entry.Config)
		if digest != "" && id == digest {
			return entry, nil
		}
		names = append(names, strings.Join(entry.RepoTags, " ")+"@"+id)
	}
	if digest != "" || len(entries) == 0 {
		return saved{}, problem(code.ImageNotFound, "", "the archive has no such image; it has: %s", list(names))
	}
	return saved{}, problem(code.InvalidValue, "add @DIGEST for one of them, or save it alone", "the archive has several images: %s", list(names))
}
