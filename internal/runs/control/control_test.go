package control

import (
	"errors"
	"testing"

	"github.com/postern/postern/internal/runs/registry"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestAskReachesTheRun(t *testing.T) {
	r := must(registry.OpenAt(t.TempDir()+"/r", ""))
	entry := must(r.Claim("a"))
	server := must(Listen(entry))
	server.Serve(func(request Request) Response { return Response{Run: Run{Status: string(request.Op)}} })
	if response, err := Ask(r, "a", Request{Op: Inspect}); err != nil || response.Run.Status != "inspect" {
		t.Error(response, err)
	}
	server.Close()
	for _, id := range []string{"a", "b", "../runs/a"} {
		if _, err := Ask(r, id, Request{}); !errors.Is(err, ErrNoRun) {
			t.Errorf("%s: %v", id, err)
		}
	}
}
