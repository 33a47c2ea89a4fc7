package service

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/image"
	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/internal/text/reference"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// Image is one name in the image cache.
type Image = image.Entry

// PullRequest asks for an image. Its other fields are as in [Call].
type PullRequest struct {
	Image         string
	UpstreamProxy string
	UpstreamCA    []string
	OnProgress    func(line string)
}

// imageFolder may be relative to the caller's working folder.
func (s *Service) imageFolder() string {
	caller := s.surroundings()
	variable, _ := caller.LookupEnv(image.Variable)
	return cmp.Or(variable, image.DefaultDir(caller))
}

// imagesFor uses the caller's own variables, even in a call of an installation.
func (s *Service) imagesFor(call Call) runner.Images {
	return runner.Images{Cache: s.imageFolder(), Pull: call.Pull, Environ: s.surroundings().Environ, OnProgress: call.OnProgress}
}

func (s *Service) imageCache() (cache image.Cache, err error) {
	if cache.Caller, err = s.caller(); err == nil {
		cache.Dir, err = cache.Caller.Abs(s.imageFolder())
	}
	return cache, err
}

// findImage reads a name exactly as --image does, so that both mean the same image.
func (s *Service) findImage(text string) (image.Cache, reference.Reference, error) {
	cache, err := s.imageCache()
	if err != nil {
		return cache, reference.Reference{}, err
	}
	admitted, report := policy.Admit(policy.Input{Flags: []policy.Flag{{Name: "image", Value: text}}, Dir: cache.Caller.Dir})
	if !report.Valid {
		report.Errors[0].Place = policy.Place{}
		return cache, reference.Reference{}, RefusalOf(report.Errors[0])
	}
	ref, err := reference.Parse(admitted.Image)
	if rest, ok := strings.CutPrefix(ref.Path, "~"); ok {
		ref.Path = cache.Caller.Home + rest
	}
	return cache, ref, err
}

// imageAnswer makes a refusal of each problem that is not the host's.
func imageAnswer[T any](value T, err error) (T, error) {
	if problem, ok := errors.AsType[policy.Problem](err); ok && problem.Code != code.HostUnsupported && problem.Code != code.ImageUnavailable {
		err = RefusalOf(problem)
	}
	return value, err
}

// PullImage asks the image's source what the name stands for now, and puts that in the cache.
func (s *Service) PullImage(ctx context.Context, request PullRequest) (Image, error) {
	cache, ref, err := s.findImage(request.Image)
	if err != nil {
		return Image{}, err
	}
	get := image.Request{Reference: ref, Pull: image.Always, OnProgress: request.OnProgress}
	if get.Proxy, err = parseProxy(request.UpstreamProxy); err != nil {
		return Image{}, err
	}
	if get.UpstreamCA, err = s.readUpstreamCA(request.UpstreamCA); err != nil {
		return Image{}, err
	}
	got, err := cache.Get(ctx, get)
	if err != nil && ctx.Err() != nil {
		return Image{}, policy.Problem{Code: code.Cancelled, Message: "the pull was cancelled"}
	} else if err != nil {
		return imageAnswer(Image{}, err)
	}
	got.Release()
	return got.Entry, nil
}

// Images lists the caller's images by name.
func (s *Service) Images() ([]Image, error) {
	cache, err := s.imageCache()
	if err != nil {
		return nil, err
	}
	return cache.List()
}

// RemoveImage removes an image that no live run uses, and returns its names.
func (s *Service) RemoveImage(name string) ([]Image, error) {
	cache, ref, err := s.findImage(name)
	if err != nil {
		return nil, err
	}
	return imageAnswer(cache.Remove(ref))
}

// PruneImages removes the caller's images that no live run uses, and returns them.
// Unless unusedFor is empty, it keeps those that were used in that time, such as 720h.
func (s *Service) PruneImages(unusedFor string) ([]Image, error) {
	var age time.Duration
	if unusedFor != "" {
		var ok bool
		if age, ok = new(document.Walker).Duration(&document.Node{Kind: document.String, Text: unusedFor}); !ok {
			return nil, Usagef("--unused-for: %s is not a duration in s, m or h, such as 720h", document.Quote(unusedFor))
		}
	}
	cache, err := s.imageCache()
	if err != nil {
		return nil, err
	}
	return cache.Prune(age)
}
