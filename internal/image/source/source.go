// Package source reads a container image from a registry, an OCI layout or an
// archive. It trusts none of them: all that it returns is bounded and verified.
package source

import (
	"cmp"
	"context"
	"net/url"
	"time"

	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/internal/sys/blocking"
	"github.com/postern/postern/internal/text/reference"
)

const (
	defaultMaxBytes = 64 << 30
	defaultPatience = 30 * time.Second
)

// Options describe the caller and the host.
type Options struct {
	// Caller is whose access opens files, and whose Docker configuration gives credentials.
	Caller account.Caller
	// Proxy is an HTTP CONNECT proxy for all hosts but loopback, or nil.
	Proxy *url.URL
	// UpstreamCA holds PEM certificates to verify servers against, besides the host's roots.
	UpstreamCA []byte
	// TempDir is where a compressed archive is expanded, into a file without a name.
	TempDir string
	// MaxBytes bounds that file, and each layer before and after decompression. Zero means 64 GiB.
	MaxBytes int64

	// patience is how long a server or a credential helper may be silent. The other waits are derived from it.
	patience time.Duration
}

// Image is an image for this machine whose manifest and configuration have been verified.
type Image struct {
	// Digest is what the reference resolves to: an index, a manifest, or for
	// docker save a configuration. The reference with this digest opens the same image.
	Digest string
	// Stamp is what [Stamp] returned for the files that were read. It is empty for a registry.
	Stamp  string
	Config Config
	// Layers start with the lowest.
	Layers []Layer

	release func()
}

// Config is what an image says about its command.
type Config struct {
	Env, Entrypoint, Cmd []string
	WorkingDir, User     string
}

// Close releases the image's files and connections.
func (i *Image) Close() {
	if i.release != nil {
		i.release()
	}
}

// Open reads an image's manifest and configuration, and none of its layers.
// Its error is a [policy.Problem] without a place, or ctx's error, unless the host is at fault.
func Open(ctx context.Context, ref reference.Reference, options Options) (*Image, error) {
	options.MaxBytes = cmp.Or(options.MaxBytes, defaultMaxBytes)
	options.patience = cmp.Or(options.patience, defaultPatience)
	open := openRegistry
	switch ref.Kind {
	case reference.Layout:
		open = openLayout
	case reference.Archive:
		open = openArchive
	}
	image, err := blocking.Call(ctx, func() (*Image, error) { return open(ctx, ref, options) }, (*Image).Close)
	if err != nil {
		return nil, about(ctx, ref, err)
	}
	for i := range image.Layers {
		layer := &image.Layers[i]
		layer.ref, layer.number, layer.maxBytes = ref, i+1, options.MaxBytes
		if layer.Size > options.MaxBytes {
			image.Close()
			return nil, about(ctx, ref, tooLarge(layer.name(), options.MaxBytes))
		}
	}
	return image, nil
}

// Stamp identifies the image that a local reference names now, in a time that
// does not depend on its size. Equal stamps mean the same image.
func Stamp(ctx context.Context, ref reference.Reference, options Options) (string, error) {
	stamp, err := blocking.Call(ctx, func() (string, error) {
		if ref.Kind == reference.Layout {
			_, stamp, err := folderOf(ref, options.Caller).readIndex(ref)
			return stamp, err
		}
		file, stamp, err := openArchiveFile(ref, options.Caller)
		if err != nil {
			return "", err
		}
		return stamp, file.Close()
	}, nil)
	return stamp, about(ctx, ref, err)
}
