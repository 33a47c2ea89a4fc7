package source

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"

	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/internal/text/reference"
)

const blobFolder = "blobs/sha256/"

// layout opens the files of an OCI layout, which is in a folder or in an archive.
type layout func(name string) (section, error)

func folderOf(ref reference.Reference, caller account.Caller) layout {
	return func(name string) (section, error) {
		file, _, err := openRegular(caller, ref.Path+"/"+name)
		return file, err
	}
}

func openLayout(ctx context.Context, ref reference.Reference, options Options) (*Image, error) {
	return folderOf(ref, options.Caller).image(ctx, ref)
}

func (l layout) manifest(ctx context.Context, digest string) (io.ReadCloser, error) {
	return l.blob(ctx, digest)
}

func (l layout) blob(_ context.Context, digest string) (io.ReadCloser, error) {
	name := blobFolder + strings.TrimPrefix(digest, "sha256:")
	file, err := l(name)
	if err != nil {
		return nil, fileProblem(name, err)
	}
	return file, nil
}

// readIndex returns index.json and the stamp. As the index holds the digests of all else, it alone decides the image.
func (l layout) readIndex(ref reference.Reference) (data []byte, stamp string, err error) {
	file, err := l(oci.ImageIndexFile)
	switch {
	case errors.Is(err, unix.ENOTDIR):
		return nil, "", problem(code.InvalidValue, "for a tar file, write docker-archive:FILE", "%s is not a folder", ref.Path)
	case errors.Is(err, fs.ErrNotExist):
		return nil, "", problem(code.ImageNotFound, "give the folder that has index.json; for a folder of plain files, use --rootfs",
			"there is no OCI layout at %s", ref.Path)
	case err != nil:
		return nil, "", fileProblem(oci.ImageIndexFile, err)
	}
	if data, err = readDocument(file, oci.ImageIndexFile); err != nil {
		return nil, "", err
	}
	return data, stampOf(ref, digestOf(data)), nil
}

// stampOf returns hexadecimal digits, which can be a file's name.
func stampOf(ref reference.Reference, state string) string {
	ref.Path = ""
	return strings.TrimPrefix(digestOf([]byte(state+" "+ref.String())), "sha256:")
}

func (l layout) image(ctx context.Context, ref reference.Reference) (*Image, error) {
	data, stamp, err := l.readIndex(ref)
	if err != nil {
		return nil, err
	}
	var index manifest
	if err := decode(data, oci.ImageIndexFile, &index); err != nil {
		return nil, err
	}
	digest, size := ref.Digest, int64(unknownSize)
	if digest == "" {
		entry, err := findTag(index.Manifests, ref.Tag)
		if err != nil {
			return nil, err
		}
		digest, size = string(entry.Digest), entry.Size
	}
	if data, err = fetch(ctx, l.manifest, "the manifest", digest, size); err != nil {
		return nil, err
	}
	image, err := resolve(ctx, l, data)
	if err != nil {
		return nil, err
	}
	image.Stamp = stamp
	return image, nil
}

func tagOf(entry oci.Descriptor) string { return entry.Annotations[oci.AnnotationRefName] }

// findTag returns the entry of index.json that has a tag. With none given, it is the only image, or else "latest".
func findTag(entries []oci.Descriptor, tag string) (oci.Descriptor, error) {
	entries = keep(entries, isImage)
	found := entries
	if tag != "" || !oneImage(entries) {
		wanted := cmp.Or(tag, "latest")
		found = keep(entries, func(entry oci.Descriptor) bool { return tagOf(entry) == wanted })
		if len(found) == 0 { // some tools record NAME:TAG
			found = keep(entries, func(entry oci.Descriptor) bool { return strings.HasSuffix(tagOf(entry), ":"+wanted) })
		}
	}
	if len(found) > 0 && oneImage(found) {
		return choose(found, thisMachine())
	}
	var names []string
	for _, entry := range entries {
		names = append(names, cmp.Or(tagOf(entry), "@"+string(entry.Digest)))
	}
	const hint = "add :TAG or @DIGEST for one of them"
	switch {
	case len(entries) == 0:
		return oci.Descriptor{}, problem(code.ImageNotFound, "", "index.json lists no image")
	case tag != "" && len(found) == 0:
		return oci.Descriptor{}, problem(code.ImageNotFound, hint, "the layout has no such tag; it has: %s", list(names))
	}
	return oci.Descriptor{}, problem(code.InvalidValue, hint, "the layout has several images: %s", list(names))
}

// oneImage reports whether entries are names of one manifest, or the platforms of one name.
func oneImage(entries []oci.Descriptor) bool {
	platforms := map[string]bool{}
	sameDigest, sameTag := true, true
	for _, entry := range entries {
		sameDigest = sameDigest && entry.Digest == entries[0].Digest
		sameTag = sameTag && tagOf(entry) == tagOf(entries[0])
		if entry.Platform != nil {
			platforms[platformName(*entry.Platform)] = true
		}
	}
	return sameDigest || sameTag && len(platforms) == len(entries)
}
