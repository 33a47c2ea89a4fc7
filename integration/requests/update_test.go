//go:build integration

package requests

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// keptConnections sends each line "CONNECTION METHOD HOST PATH" on the connection of that name, and
// prints the status. It leaves the answer to /v1/stream open, and the line "CONNECTION" reads the rest.
const keptConnections = `
import http.client
connections, answers = {}, {}
print("ready")
for line in sys.stdin:
    name, *request = line.split()
    try:
        if request:
            method, host, path = request
            if name not in connections: connections[name] = http.client.HTTPSConnection(host, timeout=10)
            connections[name].request(method, path)
            answers[name] = connections[name].getresponse()
        if request[2:] != ["/v1/stream"]: answers[name].read()
        print(answers[name].status)
    except TimeoutError:
        print("silent")
    except (OSError, http.client.HTTPException):
        print("broken")`

// updatedRun is a live run of keptConnections.
type updatedRun struct {
	*sharedServer
	live *harness.Live
}

func (s *sharedServer) start(flags, section string) updatedRun {
	s.Helper()
	return updatedRun{s, s.Start(flags+" -p "+s.policy(section), harness.PythonArgv(keptConnections)...)}
}

func (u updatedRun) gets(line, want string) {
	u.Helper()
	if got := u.live.Ask(u.expand(line)); got != want {
		u.Errorf("%s: got %q, want %q", line, got, want)
	}
}

func (u updatedRun) update(section string) harness.Outcome {
	u.Helper()
	return u.Postern("update", u.live.ID, "-p", u.policy(section))
}

func TestUpdateChangesTheRulesOfOpenConnections(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		u := newSharedServer(h).start("", besideWeb)
		u.gets("api GET $API /v1/ok/1", "200")
		u.gets("api PUT $API /v1/2", "403")
		u.gets("web PUT $WEB /v1/3", "200")

		u.update(`grants: ["PUT https://$API/v1/*", $WEB]`).Exits(0)
		u.gets("api GET $API /v1/ok/4", "403")
		u.gets("api PUT $API /v1/5", "200")
		u.gets("web PUT $WEB /v1/6", "200")

		// A connection that is being carried cannot be decrypted from the middle.
		u.update(`grants: [$API, $WEB], deny: ["PUT https://$WEB/**"]`).Exits(0)
		u.gets("api POST $API /v1/7", "200")
		u.gets("web PUT $WEB /v1/8", "broken")
		u.gets("web2 PUT $WEB /v1/9", "403")
		u.gets("web2 GET $WEB /v1/10", "200")

		u.update(`grants: [$WEB]`).Exits(0)
		u.gets("api GET $API /v1/11", "broken")
		u.gets("web2 PUT $WEB /v1/12", "200")
		u.reached("$API/v1/ok/1", "$WEB/v1/3", "$API/v1/5", "$WEB/v1/6", "$API/v1/7", "$WEB/v1/10", "$WEB/v1/12")
		u.live.Wait().Denied(u.api, "request-not-granted").Denied(u.web, "deny-rule").Denied(u.api, "not-granted").Exits(0)
	})
}

func TestUpdateEndsOnlyTheAnswersThatItRevokes(t *testing.T) {
	s := newSharedServer(harness.New(t))
	finish := make(chan struct{})
	harness.Lab.Web.HandleFunc(s.api+"/v1/stream", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "first")
		_ = http.NewResponseController(w).Flush()
		select {
		case <-finish:
		case <-r.Context().Done():
		}
	})
	u := s.start("", `grants: ["GET,POST https://$API/v1/stream"]`)
	u.gets("kept GET $API /v1/stream", "200")
	u.gets("revoked POST $API /v1/stream", "200")
	u.update(`grants: ["GET https://$API/v1/stream"]`).Exits(0)
	u.gets("revoked", "broken")
	close(finish)
	u.gets("kept", "200")
	u.live.Wait().Denied(s.api, "request-not-granted").Exits(0)
}

func TestARunWithNoAuthorityRefusesItsFirstRule(t *testing.T) {
	u := newSharedServer(harness.New(t)).start("", `grants: [$API]`)
	for _, section := range []string{onlyOK, noDeletion} {
		u.update(section).Exits(1).Says("certificate authority", "start a new run")
		u.gets("api DELETE $API /v1/1", "200")
	}
}

func TestACredentialIsEnoughForLaterRules(t *testing.T) {
	s := newSharedServer(harness.New(t))
	s.Env = append(s.Env, "TOKEN="+realToken)
	u := s.start("--secret TOKEN@"+s.api, `grants: [$API]`)
	u.gets("api GET $API /v1/no", "200")
	u.update(onlyOK).Exits(0)
	u.gets("api GET $API /v1/no", "403")
	u.gets("api GET $API /v1/ok/1", "200")
}

func TestUpdatedRulesStayInsideTheCeiling(t *testing.T) {
	s := newSharedServer(harness.New(t))
	ceiling := s.policy(`grants: ["GET https://$API/v1/**"], deny: ["GET https://$API/v1/admin"]`)
	u := s.start("--ceiling "+ceiling, `grants: ["GET https://$API/v1/ok/**"]`)
	for _, wider := range []string{`$API`, `"POST https://$API/v1/1"`, `"GET https://$API/**"`} {
		u.update("grants: [" + wider + "]").Exits(1).Says("ceiling")
	}
	u.gets("api GET $API /v1/1", "403")
	u.update(`grants: ["GET https://$API/v1/*"]`).Exits(0)
	u.gets("api GET $API /v1/1", "200")
	u.gets("api GET $API /v1/admin", "403")
	u.reached("$API/v1/1")
}

func TestAnInstallationsRunThatCannotTakeARuleLosesItsNetwork(t *testing.T) {
	s := newSharedServer(harness.New(t))
	s.UseStore()
	s.Install("")
	setCeiling := func(section string) harness.Outcome {
		return s.Postern("workspace", "set", "acme", "--actor", "admin", "--ceiling", s.policy(section))
	}
	setCeiling("access: unrestricted").Exits(0)
	s.Admin("set", harness.Installation, "--network-access", "unrestricted").Exits(0)
	start := func() updatedRun {
		return updatedRun{s, s.Start("--installation "+harness.Installation, harness.PythonArgv(keptConnections)...)}
	}
	before := start()
	before.gets("api DELETE $API /v1/1", "200")
	setCeiling(noDeletion).Says(before.live.ID + ": failed, and its network is cut")
	before.gets("api DELETE $API /v1/2", "broken")
	before.gets("api2 DELETE $API /v1/3", "broken")
	after := start()
	after.gets("api DELETE $API /v1/4", "403")
	after.gets("api GET $API /v1/5", "200")
	s.reached("$API/v1/1", "$API/v1/5")
}
