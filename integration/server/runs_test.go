//go:build integration

package server

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

func granting(hosts ...string) harness.Object {
	return harness.Object{"network": harness.Object{"grants": hosts}}
}

func TestAServedCallRunsForEachCaller(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		s := h.Server()
		s.Sh(harness.Object{"stdin": "hello", "write": []string{h.Dir}, "cwd": h.Dir}, "cat; touch made").Prints("hello")
		h.Exec("stat", "-c%u", "made").Prints(h.Exec("stat", "-c%u", ".").Out)
		s.Sh(harness.Object{"policy": granting("web.example")}, "curl -fsS web.example").Exits(0).Says("hello from")
		s.Sh(harness.Object{"allow": []string{"other.example"}, "failOnDenial": true}, "! curl -fsS web.example").
			Denied("web.example", "not-granted").Exits(123)
		s.Sh(harness.Object{"policy": "limits: {timeout: 50ms}"}, "sleep 60").Ends("timeout", 124)
		s.Sh(harness.Object{"policy": harness.Object{"colour": 1}}, "true").Refused("UNKNOWN_FIELD")
		s.Sh(harness.Object{"read": []string{"."}}, "true").Refused("INVALID_VALUE").Says("is relative")
		h.FitsSchema("result", s.Do("POST", "/v1/runs", harness.Object{"args": []string{"true"}}).Exits(http.StatusOK).Out)
	})
}

func TestAServedProbeGetsThroughNowhere(t *testing.T) {
	outside := harness.New(t).ProbeOutside(harness.SystemTries...)
	harness.EachCaller(t, func(h *harness.Host) {
		socket := h.Path("api.sock")
		s := h.ServerFrom(socket, h.Command(harness.WithDescriptor(harness.Lab.Postern, "serve", "--socket", socket)...))
		s.Run(harness.Object{"args": h.Probe(harness.SystemTries...), "write": []string{h.Dir}, "cwd": h.Dir}).Exits(0)
		h.ExpectConfined(outside)
	})
}

func TestAStreamHasEventsExactOutputAndTheResult(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		const binary = "\x00\xff\xfe\x1b\u009b"
		s := h.Server()
		call := s.Stream(harness.Object{"stdinBase64": base64.StdEncoding.EncodeToString([]byte(binary))},
			"cat; yes é | head -n 100000; echo oops >&2; curl -s web.example")
		r := call.Result()
		r.Denied("web.example", "not-granted").Fails()
		r.Expect(r.Out == binary+strings.Repeat("é\n", 100000) && r.Err == "oops\n", "the exact output")
		events := slices.DeleteFunc(call.Types, func(kind string) bool { return kind == "output" })
		r.Expect(slices.Equal(slices.Compact(events), []string{"started", "denied", "ended", "result"}), "the events in order, got %q", events)
		r.Expect(r.ID == call.ID, "the id %s of the header", call.ID)
		s.Stream(harness.Object{"allow": []string{"no such host"}}, "true").Result().Refused("INVALID_VALUE")
	})
}

func TestALiveCallIsFedUpdatedAndStopped(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		s := h.Server()
		const script = `while read -r tag; do curl -fs web.example >/dev/null && echo "$tag reached" || echo "$tag denied"; done`
		call := s.Stream(harness.Object{"stdin": "a\n", "stdinOpen": true, "labels": harness.Object{"job": "seven"}}, script).Await("a denied")
		route := "/v1/runs/" + call.ID
		s.Do("GET", "/v1/runs", nil).Exits(http.StatusOK).Says(call.ID, "seven")
		s.Sh(harness.Object{"name": call.ID, "stdinOpen": true}, "true").Refused("NAME_IN_USE")
		s.Sh(harness.Object{"name": call.ID}, "true").Refused("NAME_IN_USE")
		s.Do("PUT", route+"/network", harness.Object{"policy": granting("web.example")}).Exits(http.StatusOK)
		s.Do("GET", route, nil).Exits(http.StatusOK).Says("web.example")
		s.Do("POST", route+"/stdin?close=true", "b\n").Exits(http.StatusOK).Says(`{"bytes":2,"closed":true}`)
		call.Result().Prints("a denied\nb reached")
		s.Do("POST", route+"/stdin", "c\n").Exits(http.StatusNotFound)
		s.Do("DELETE", route, nil).Exits(http.StatusNotFound).Says("NOT_FOUND")
		s.Do("GET", "/v1/runs?all=true", nil).Exits(http.StatusOK).Says(call.ID)

		call = s.Stream(harness.Object{"stdinOpen": true}, "wc -c; exec sleep 60")
		route = "/v1/runs/" + call.ID
		s.Do("POST", route+"/stdin?close=true", strings.Repeat("x", 9<<20)).Exits(http.StatusOK)
		call.Await(fmt.Sprint(9 << 20))
		s.Do("POST", route+"/stdin", "late").Exits(http.StatusConflict).Says("closed")
		s.Do("POST", route+"/stdin", nil).Exits(http.StatusOK).Says(`{"bytes":0,"closed":true}`)
		s.Do("DELETE", route, nil).Exits(http.StatusOK).Says(`"stopped"`)
		call.Result().Ends("stopped", 143)
	})
}

func TestHangingUpStopsTheRun(t *testing.T) {
	h := harness.New(t)
	s := h.Server()
	s.Stream(nil, "echo up; exec sleep 60").Await("up").HangUp()
	s.AwaitMetric(`postern_runs_total{status="stopped"}`, 1)

	body := fmt.Sprintf(`{"args": ["sh", "-c", "touch %s/up; exec sleep 60"], "write": [%[1]q]}`, h.Dir)
	for n, afterRequest := range []string{"", "\r\n"} {
		conn, err := s.Dial()
		h.Must(err)
		fmt.Fprintf(conn, "POST /v1/runs HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
		h.Exec("sh", "-c", "until [ -e up ]; do sleep 0.01; done; rm up").Exits(0)
		fmt.Fprint(conn, afterRequest)
		conn.Close()
		s.AwaitMetric(`postern_runs_total{status="stopped"}`, float64(2+n))
	}
}

func TestVariablesComeOnlyFromTheRequest(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		h.Env = append(h.Env, "OWN=server", "TERM=server", "LANG=server", "POSTERN_LOG=log", "POSTERN_IMAGES=images")
		s := h.Server()
		for _, environ := range []any{nil, harness.Object{}} {
			r := s.Sh(harness.Object{"env": []string{"OWN"}, "environ": environ}, "env").Warns("UNSET_VARIABLE", "OWN")
			r.Exits(0).Expect(!strings.Contains(r.Out, "=server"), "no variable of the server's")
		}
		elsewhere := h.Path("elsewhere")
		h.Exec("mkdir", "-m777", elsewhere).Exits(0)
		s.Sh(harness.Object{
			"env": []string{"OWN"}, "secret": []string{"TOKEN"}, "cwd": elsewhere, "write": []string{h.Dir},
			"environ": harness.Object{
				"OWN": "mine", "OTHER": "unnamed", "TOKEN": "a-long-secret-token",
				"POSTERN_LOG": elsewhere + "/log", "POSTERN_IMAGES": elsewhere + "/images", "XDG_STATE_HOME": elsewhere,
			},
		}, `echo "$OWN ${OTHER:-}${#TOKEN}"; ls -A; test ! -w ../log # a-long-secret-token`).Prints("mine 19")
		log := h.Read("log")
		if strings.Count(log, "\n") != 3 || strings.Contains(log, "a-long-secret-token") || !h.Exists("images") {
			h.Errorf("want the server's image cache, and three masked lines in its log, got %s", log)
		}
	})
}

func TestTheServersCeilingBindsEveryCall(t *testing.T) {
	h := harness.New(t)
	store := h.UseStore()
	h.Install("policy: {network: {grants: [web.example]}}")
	h.Env = nil
	h.Write("bound.yaml", "network: {grants: [other.example]}")
	bound, free := h.Server("--ceiling", "bound.yaml", "--store", store), h.Server("--store", store)

	bound.Sh(harness.Object{"allow": []string{"other.example"}}, "curl -fsS other.example").Exits(0)
	bound.Sh(harness.Object{"allow": []string{"web.example"}, "ceilings": []any{granting("web.example")}}, "true").Refused("OUTSIDE_CEILING")
	free.Sh(harness.Object{"allow": []string{"web.example"}, "ceilings": []any{granting("other.example")}}, "true").Refused("OUTSIDE_CEILING")
	bound.Sh(harness.Object{"learn": true}, "true").Ends("refused", 125)

	installed := harness.Object{"installation": harness.Installation, "environ": harness.Object{"POSTERN_STORE": h.Path("none.db")}}
	free.Sh(installed, "curl -fsS web.example").Exits(0)
	bound.Sh(installed, "curl -fsS web.example").Refused("OUTSIDE_CEILING")

	served, plain := bound.Stream(nil, "echo up; exec sleep 60").Await("up"), h.Idle("")
	for _, id := range []string{served.ID, plain.ID} {
		route := "/v1/runs/" + id + "/network"
		bound.Do("PUT", route, harness.Object{"policy": granting("web.example")}).Exits(http.StatusConflict).Says("OUTSIDE_CEILING")
		bound.Do("PUT", route, harness.Object{"policy": granting("other.example")}).Exits(http.StatusOK)
	}
	h.Postern("update", served.ID, "-p", h.Write("wide.yaml", "network: {grants: ["+lab.Web4+"]}")).Exits(1).Says("ceiling")

	writer := harness.Object{"write": []string{h.Dir, strings.TrimSuffix(store, "/store.db")}, "cwd": h.Dir}
	bound.Sh(writer, "touch other").Exits(0)
	for _, script := range []string{"echo >bound.yaml", "rm bound.yaml", "grep -q SQLite " + store, "rm " + store} {
		bound.Sh(writer, script).Fails()
	}
}
