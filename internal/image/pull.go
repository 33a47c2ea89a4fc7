package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/image/layer"
	"github.com/postern/postern/internal/image/source"
	"github.com/postern/postern/internal/sys/descriptor"
	"github.com/postern/postern/policy"
)

// pull asks the source for the digest, unpacks that unless it is there, and records the name.
// It needs the name's lock.
func (g *getter) pull(ctx context.Context) (*Image, error) {
	g.progress.begin()
	for _, dir := range []string{"images", "work", "names"} {
		if err := g.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
	_ = g.sweep() // What a killed pull left may be why the disk is full. If it stays, this pull can still succeed.
	from, err := source.Open(ctx, g.Reference, g.options)
	if err != nil {
		return nil, err
	}
	defer from.Close()
	for _, l := range from.Layers {
		g.progress.total += l.Size
	}
	n := g.wanted
	n.Digest, n.Stamp, n.Pulled = from.Digest, from.Stamp, time.Now().UTC()
	if err := g.awaitLock(ctx, using(n.id()), shared, g.progress.wait); err != nil {
		return nil, err
	}
	unpacked, err := g.unpackOnce(ctx, n, from)
	if err == nil && !unpacked {
		err = g.checkAccess(ctx, n, from)
	}
	if err == nil {
		err = g.rename(n)
	}
	if err != nil {
		return nil, err
	}
	return g.load(n)
}

// unpackOnce returns false if the image was in the cache already.
func (g *getter) unpackOnce(ctx context.Context, n name, from *source.Image) (unpacked bool, _ error) {
	if _, err := g.load(n); !isAbsent(err) {
		return false, err
	}
	if err := g.awaitLock(ctx, working(n.id()), exclusive, g.progress.wait); err != nil {
		return false, err
	}
	defer g.unlock(working(n.id()))
	if _, err := g.load(n); !isAbsent(err) {
		return false, err
	}
	work, final := "work/"+n.id(), "images/"+n.id()
	// The second can only be what is left of an image after someone else has deleted part of it.
	err := errors.Join(g.RemoveAll(work), g.RemoveAll(final))
	if err == nil {
		err = g.unpack(ctx, work, from)
	}
	if err == nil {
		err = g.sync(work, unix.Syncfs) // One call is much faster than one for each file.
	}
	if err == nil {
		err = g.move(work, final)
	}
	if err != nil {
		_ = g.RemoveAll(work) // or else the next pull or prune does
	}
	return true, err
}

func (g *getter) unpack(ctx context.Context, dir string, from *source.Image) error {
	if err := g.MkdirAll(dir+"/root", 0o700); err != nil {
		return err
	}
	root, err := g.Open(dir + "/root")
	if err != nil {
		return err
	}
	defer root.Close()
	var budget layer.Budget
	for n, l := range from.Layers {
		err := l.Read(ctx, g.progress.add, func(tar io.Reader) error {
			return explainLayer(n, layer.Apply(descriptor.Path(root.Fd()), tar, &budget))
		})
		if err != nil {
			return err
		}
	}
	c := from.Config
	d := details{Env: c.Env, Entrypoint: c.Entrypoint, Cmd: c.Cmd, WorkingDir: c.WorkingDir, User: c.User}
	d.Bytes, _ = budget.Used()
	return g.writeJSON(dir+"/image.json", d)
}

// explainLayer blames the image for an error, unless the source or the cache's disk caused it.
func explainLayer(index int, err error) error {
	ofDisk := []error{unix.ENOSPC, unix.EDQUOT, unix.EIO, unix.EROFS, unix.EMFILE, unix.ENFILE, unix.ENOMEM}
	_, explained := errors.AsType[policy.Problem](err)
	if err == nil || explained || slices.ContainsFunc(ofDisk, func(cause error) bool { return errors.Is(err, cause) }) {
		return err
	}
	problem := policy.Problem{Code: code.InvalidValue, Message: fmt.Sprintf("layer %d of the image cannot be unpacked: %v", index+1, err)}
	if errors.Is(err, layer.ErrTooLarge) {
		problem.Code = code.TooLarge
	}
	return problem
}

// checkAccess has a user read the layers of an image that another has unpacked.
// Otherwise a copy of a private image's manifest would be enough to get its files.
func (g *getter) checkAccess(ctx context.Context, n name, from *source.Image) error {
	all, err := g.names()
	if err != nil || slices.ContainsFunc(all, func(known name) bool { return known.UID == n.UID && known.id() == n.id() }) {
		return err
	}
	for _, l := range from.Layers {
		err := l.Read(ctx, g.progress.add, func(tar io.Reader) error {
			_, err := io.Copy(io.Discard, tar)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// rename records n. If the name stood for another digest, that stays as NAME@DIGEST, which a policy may name.
func (g *getter) rename(n name) error {
	if old, err := g.readName(n.key()); err == nil && old.Digest != n.Digest {
		old = old.pinned()
		if got, err := g.tryLock(naming(old.key()), exclusive); err != nil {
			return err
		} else if got { // Otherwise a pull is about to write it.
			defer g.unlock(naming(old.key()))
			if err := g.writeName(old); err != nil {
				return err
			}
		}
	}
	return g.writeName(n)
}
