package image

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"time"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/image/source"
	"github.com/postern/postern/internal/text/reference"
	"github.com/postern/postern/policy"
)

// When to pull an image.
const (
	Missing = "missing" // if it is not in the cache, or is local and has changed
	Always  = "always"
	Never   = "never"
)

// Request asks for one image.
type Request struct {
	// Reference has an absolute path, if it is local.
	Reference reference.Reference
	// Pull is Missing, Always or Never. Empty means Missing.
	Pull string
	// Proxy and UpstreamCA are as in [source.Options].
	Proxy      *url.URL
	UpstreamCA []byte
	// OnProgress, if set, gets a line that replaces the one before, and at the end an empty one.
	OnProgress func(line string)
}

// Image is an image in the cache. It cannot be removed until Release.
type Image struct {
	// Dir has its files. No part of the path is a link.
	Dir    string
	Config source.Config
	Entry  Entry

	cache *folder
}

// Open opens Dir through the cache's descriptor. Under sudo, the caller may have put another folder at that path.
func (i *Image) Open() (*os.File, error) {
	return i.cache.Open("images/" + i.Entry.record.id() + "/root")
}

// Release lets the image be removed.
func (i *Image) Release() { i.cache.release() }

// details is the file image.json.
type details struct {
	Env        []string `json:"env"`
	Entrypoint []string `json:"entrypoint"`
	Cmd        []string `json:"cmd"`
	WorkingDir string   `json:"workingDir"`
	User       string   `json:"user"`
	// Bytes is the size of the layers, uncompressed.
	Bytes int64 `json:"bytes"`
}

// getter is the state of one Get.
type getter struct {
	*folder
	Request
	options  source.Options
	wanted   name
	progress progress
}

// Get returns an image from the cache, and first pulls it if the request says so.
// Its error is a [policy.Problem], or ctx's.
func (c Cache) Get(ctx context.Context, request Request) (*Image, error) {
	f, err := c.open(false)
	if errors.Is(err, fs.ErrNotExist) {
		if request.Pull == Never {
			return nil, notCached(request.Reference)
		}
		f, err = c.open(true)
	}
	if err != nil {
		return nil, c.explain(err)
	}
	g := &getter{
		folder: f, Request: request, wanted: newName(c.Caller.UID, request.Reference),
		progress: progress{show: request.OnProgress, subject: request.Reference.String()},
		options: source.Options{
			Caller: c.Caller, Proxy: request.Proxy, UpstreamCA: request.UpstreamCA, TempDir: f.path,
		},
	}
	defer g.progress.end()
	image, err := g.get(ctx)
	if err == nil {
		return image, nil
	}
	f.release()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, c.explain(err)
}

func notCached(ref reference.Reference) policy.Problem {
	return policy.Problem{
		Code: code.ImageNotFound, Message: fmt.Sprintf("the image %s is not in the cache", ref), Hint: "postern image pull " + ref.String(),
	}
}

func (g *getter) get(ctx context.Context) (*Image, error) {
	if image, found, err := g.cached(ctx); found || err != nil {
		return image, err
	}
	if g.Pull == Never {
		return nil, notCached(g.Reference)
	}
	if err := g.awaitLock(ctx, naming(g.wanted.key()), exclusive, g.progress.wait); err != nil {
		return nil, err
	}
	defer g.unlock(naming(g.wanted.key()))
	if image, found, err := g.cached(ctx); found || err != nil { // Another call may have pulled it meanwhile.
		return image, err
	}
	return g.pull(ctx)
}

// cached returns the image if the request can be answered without a pull.
func (g *getter) cached(ctx context.Context) (_ *Image, found bool, _ error) {
	if g.Pull == Always {
		return nil, false, nil
	}
	n, err := g.findName(g.wanted)
	if isAbsent(err) {
		return nil, false, nil
	} else if err != nil {
		return nil, false, err
	}
	if changed, err := g.hasChanged(ctx, n); changed || err != nil {
		return nil, false, err
	}
	if err := g.awaitLock(ctx, using(n.id()), shared, g.progress.wait); err != nil {
		return nil, false, err
	}
	image, err := g.load(n)
	if isAbsent(err) {
		g.unlock(using(n.id()))
		return nil, false, nil
	}
	_ = g.Chtimes(n.file(), time.Time{}, time.Now()) // without it, a prune only takes the image sooner
	return image, err == nil, err
}

// hasChanged reports whether a local image's files now hold something else. Files that are gone do not.
func (g *getter) hasChanged(ctx context.Context, n name) (bool, error) {
	if !g.Reference.IsLocal() || g.Reference.Digest != "" || g.Pull == Never {
		return false, nil
	}
	stamp, err := source.Stamp(ctx, g.Reference, g.options)
	if err == nil {
		return stamp != n.Stamp, nil
	}
	gone := g.options.Caller.Do(func() error { _, err := os.Stat(g.Reference.Path); return err })
	if errors.Is(gone, fs.ErrNotExist) {
		return false, nil
	}
	return false, err
}

// load needs the lock using(n.id()).
func (f *folder) load(n name) (*Image, error) {
	var d details
	dir := "images/" + n.id()
	if err := f.readJSON(dir+"/image.json", &d); err != nil {
		return nil, err
	}
	if _, err := f.Lstat(dir + "/root"); err != nil {
		return nil, err
	}
	return &Image{
		Dir: f.path + "/" + dir + "/root", Entry: n.entry(d.Bytes, time.Now()), cache: f,
		Config: source.Config{Env: d.Env, Entrypoint: d.Entrypoint, Cmd: d.Cmd, WorkingDir: d.WorkingDir, User: d.User},
	}, nil
}
