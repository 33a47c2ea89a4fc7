package source

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/internal/text/reference"
)

const (
	// maxDocument bounds an index, a manifest or a configuration. Registries have this limit for manifests.
	maxDocument = 4 << 20
	maxNesting  = 4
	maxLayers   = 500

	dockerIndex    = "application/vnd.docker.distribution.manifest.list.v2+json"
	dockerManifest = "application/vnd.docker.distribution.manifest.v2+json"
	dockerConfig   = "application/vnd.docker.container.image.v1+json"

	// unknownSize is the size of a manifest that no descriptor points to.
	unknownSize = -1
)

// store returns content by its digest, which has been checked for form. It verifies nothing.
type store interface {
	manifest(ctx context.Context, digest string) (io.ReadCloser, error)
	blob(ctx context.Context, digest string) (io.ReadCloser, error)
}

// manifest is an index or an image's manifest, of OCI or of Docker.
type manifest struct {
	SchemaVersion int
	Manifests     []oci.Descriptor
	Config        *oci.Descriptor
	Layers        []oci.Descriptor
}

func digestOf(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

// readDocument reads and closes r.
func readDocument(r io.ReadCloser, what string) ([]byte, error) {
	defer r.Close()
	data, err := io.ReadAll(io.LimitReader(r, maxDocument+1))
	if len(data) > maxDocument {
		return nil, tooLarge(what, maxDocument)
	}
	return data, err
}

// decode reads JSON. Its error gives the line and none of the text, which may be a secret.
func decode(data []byte, what string, into any) error {
	data = document.UTF8(data)
	err := json.Unmarshal(data, into)
	line := func(offset int64) int { return 1 + strings.Count(string(data[:max(offset-1, 0)]), "\n") }
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return invalid("%s is not valid JSON, at line %d", what, line(syntax.Offset))
	}
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return invalid("%s has a value of the wrong type, at line %d", what, line(mistyped.Offset))
	}
	if err != nil {
		return invalid("%s has a value that is not valid", what)
	}
	return nil
}

func checkDigest(digest, what string) error {
	if err := reference.CheckDigest(digest); err != nil {
		return invalid("%s has the digest %s, but %v", what, document.Quote(digest), err)
	}
	return nil
}

// fetch returns a verified document.
func fetch(ctx context.Context, open func(context.Context, string) (io.ReadCloser, error), what, digest string, size int64) ([]byte, error) {
	if err := checkDigest(digest, what); err != nil {
		return nil, err
	}
	if size > maxDocument {
		return nil, tooLarge(what, maxDocument)
	}
	r, err := open(ctx, digest)
	if err != nil {
		return nil, err
	}
	data, err := readDocument(r, what)
	switch {
	case err != nil:
		return nil, err
	case digestOf(data) != digest:
		return nil, mismatch("%s does not match its digest, %s", what, digest)
	case size != unknownSize && size != int64(len(data)):
		return nil, mismatch("%s has %d bytes, and should have %d", what, len(data), size)
	}
	return data, nil
}

// resolve follows a verified index or manifest to the image for this machine.
func resolve(ctx context.Context, s store, data []byte) (*Image, error) {
	digest := digestOf(data)
	for range maxNesting {
		var m manifest
		if err := decode(data, "the manifest", &m); err != nil {
			return nil, err
		}
		switch {
		case m.SchemaVersion != 2:
			return nil, invalid("the manifest has schema version %d, and only 2 is supported", m.SchemaVersion)
		case m.Config != nil && m.Manifests != nil:
			return nil, invalid("the manifest is both an index and an image") // tools would disagree on what the digest names
		case m.Config != nil:
			return imageOf(ctx, s, m, digest)
		}
		entry, err := choose(m.Manifests, thisMachine())
		if err != nil {
			return nil, err
		}
		if data, err = fetch(ctx, s.manifest, "the manifest", string(entry.Digest), entry.Size); err != nil {
			return nil, err
		}
	}
	return nil, invalid("indexes are nested more than %d deep", maxNesting-1)
}

func imageOf(ctx context.Context, s store, m manifest, digest string) (*Image, error) {
	if kind := m.Config.MediaType; kind != oci.MediaTypeImageConfig && kind != dockerConfig {
		return nil, invalid("this is not a container image: its configuration has the type %s", document.Quote(kind))
	}
	data, err := fetch(ctx, s.blob, "the configuration", string(m.Config.Digest), m.Config.Size)
	if err != nil {
		return nil, err
	}
	image, err := configure(data, len(m.Layers))
	if err != nil {
		return nil, err
	}
	image.Digest = digest
	for i, entry := range m.Layers {
		what, digest := fmt.Sprintf("layer %d", i+1), string(entry.Digest)
		if err := checkDigest(digest, what); err != nil {
			return nil, err
		}
		if !isLayer(entry.MediaType) {
			return nil, invalid("%s has the type %s, which is not supported", what, document.Quote(entry.MediaType))
		}
		if entry.Size < 0 {
			return nil, invalid("%s has a negative size", what)
		}
		layer := &image.Layers[i]
		layer.Size, layer.digest, layer.foreign = entry.Size, digest, len(entry.URLs) > 0
		layer.open = func(ctx context.Context) (io.ReadCloser, error) { return s.blob(ctx, digest) }
	}
	return image, nil
}

func isLayer(mediaType string) bool {
	known := strings.HasPrefix(mediaType, "application/vnd.oci.image.layer.") ||
		strings.HasPrefix(mediaType, "application/vnd.docker.image.rootfs.")
	return known && !strings.HasSuffix(mediaType, "+encrypted")
}

// configure returns the image that a configuration describes. Its layers have only their DiffID.
func configure(data []byte, layers int) (*Image, error) {
	var config struct {
		oci.Platform
		Config Config
		RootFS struct {
			Type    string
			DiffIDs []string `json:"diff_ids"`
		}
	}
	if err := decode(data, "the configuration", &config); err != nil {
		return nil, err
	}
	command := config.Config
	texts := slices.Concat(command.Env, command.Entrypoint, command.Cmd, []string{command.WorkingDir})
	switch here := thisMachine(); {
	case config.RootFS.Type != "layers":
		return nil, invalid("this is not a container image: its configuration describes no layers")
	case !sameSystem(config.Platform, here):
		return nil, wrongPlatform(here, []string{platformName(config.Platform)})
	case layers > maxLayers:
		return nil, invalid("the image has %d layers, and the limit is %d", layers, maxLayers)
	case layers != len(config.RootFS.DiffIDs):
		return nil, invalid("the manifest has %d layers, and the configuration %d", layers, len(config.RootFS.DiffIDs))
	case strings.Contains(strings.Join(texts, ""), "\x00"):
		return nil, invalid("the configuration has a NUL character in Env, Entrypoint, Cmd or WorkingDir")
	}
	image := &Image{Config: command}
	for i, id := range config.RootFS.DiffIDs {
		if err := checkDigest(id, fmt.Sprintf("the content of layer %d", i+1)); err != nil {
			return nil, err
		}
		image.Layers = append(image.Layers, Layer{DiffID: id})
	}
	return image, nil
}
