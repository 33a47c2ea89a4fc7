// Package reference parses the names of container images.
package reference

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Kind says where an image comes from.
type Kind uint8

const (
	Registry Kind = iota + 1
	Layout        // a folder in the OCI image layout
	Archive       // a file from docker save
)

// DockerHub is the registry of a short name.
const DockerHub = "docker.io"

// Forms is a hint for the errors of Parse.
const Forms = "write [REGISTRY/]NAME[:TAG|@DIGEST], oci:PATH[:TAG] or docker-archive:FILE"

const (
	layoutPrefix  = "oci:"
	archivePrefix = "docker-archive:"
	maxLength     = 4096
)

// Reference names an image. Equal references name the same one.
type Reference struct {
	Kind Kind
	// Host, with any port, and Repository are set for a Registry.
	Host, Repository string
	// Path is set for the other kinds. It is as written, so it may be relative or start with ~.
	Path string
	// At most one of Tag and Digest is set. A Registry has one. Digest is "sha256:" and 64 digits.
	Tag, Digest string
}

// Parse reads a reference, and completes a short name as Docker does. A tag
// before a digest is dropped. Its errors do not repeat the text, which can hold a password.
func Parse(text string) (Reference, error) {
	text = strings.TrimSpace(text)
	switch {
	case text == "":
		return Reference{}, errors.New("the image's name is empty")
	case len(text) > maxLength:
		return Reference{}, fmt.Errorf("the image's name is longer than %d bytes", maxLength)
	case !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl):
		return Reference{}, errors.New("the image's name has a control character, or is not UTF-8")
	}
	if rest, ok := strings.CutPrefix(text, layoutPrefix); ok {
		return parseLocal(Layout, rest)
	}
	if rest, ok := strings.CutPrefix(text, archivePrefix); ok {
		return parseLocal(Archive, rest)
	}
	return parseRemote(text)
}

func parseLocal(kind Kind, text string) (Reference, error) {
	r := Reference{Kind: kind, Path: text}
	if at := strings.LastIndex(text, "@sha256:"); at >= 0 {
		r.Path, r.Digest = text[:at], text[at+1:]
		if err := CheckDigest(r.Digest); err != nil {
			return Reference{}, err
		}
	}
	// A layout's tag can be a whole name with colons, so the path ends at the first one.
	if path, tag, hasTag := strings.Cut(r.Path, ":"); hasTag && kind == Layout {
		if tag == "" {
			return Reference{}, errors.New("the tag after the colon is empty")
		}
		r.Path = path
		if r.Digest == "" {
			r.Tag = tag
		}
	}
	if r.Path == "" {
		return Reference{}, errors.New("the image's path is empty")
	}
	return r, nil
}

// IsLocal reports whether the image is in files, at Path.
func (r Reference) IsLocal() bool { return r.Kind == Layout || r.Kind == Archive }

// Name returns the reference without its tag or digest.
func (r Reference) Name() string {
	switch r.Kind {
	case Registry:
		return r.Host + "/" + r.Repository
	case Layout:
		return layoutPrefix + r.Path
	case Archive:
		return archivePrefix + r.Path
	}
	return ""
}

// WithDigest returns the reference to this digest in the same place.
func (r Reference) WithDigest(digest string) Reference {
	r.Tag, r.Digest = "", digest
	return r
}

// String returns the full form, which Parse reads back.
func (r Reference) String() string {
	switch {
	case r.Digest != "":
		return r.Name() + "@" + r.Digest
	case r.Tag != "":
		return r.Name() + ":" + r.Tag
	}
	return r.Name()
}

// CheckDigest accepts "sha256:" and 64 lower-case hexadecimal digits.
func CheckDigest(digest string) error {
	hex, ok := strings.CutPrefix(digest, "sha256:")
	if !ok || len(hex) != 64 || !only(hex, digits+"abcdef") {
		return errors.New("a digest is sha256: and 64 lower-case hexadecimal digits")
	}
	return nil
}
