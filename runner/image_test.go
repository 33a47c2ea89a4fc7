package runner

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/policy"
)

func TestAPullIsOutsideTheLimitOnTheStart(t *testing.T) {
	var asked, limited atomic.Bool
	r := newRun(t.Context(), Call{Images: Images{Cache: t.TempDir()}})
	registry := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		asked.Store(true)
		if r.startLimit.Stop() {
			limited.Store(true)
		}
		http.NotFound(w, request)
	}))
	r.Policy, _ = policy.Admit(policy.Input{Flags: []policy.Flag{
		{Name: "image", Value: registry.Listener.Addr().String() + "/app"}, {Name: "timeout", Value: "1h"},
	}})
	r.caller.UID, r.caller.Home = os.Geteuid(), t.TempDir()
	r.limitStart()
	registry.Start()
	err := r.getImage()
	registry.Close()
	if problem, _ := errors.AsType[policy.Problem](err); problem.Code != code.ImageNotFound || !asked.Load() {
		t.Fatalf("want the registry's answer, got %v", err)
	}
	if after := r.startLimit.Stop(); limited.Load() || !after {
		t.Errorf("want a limit only after the pull, got %v during it and %v after it", limited.Load(), after)
	}
}
