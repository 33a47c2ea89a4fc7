package source

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/postern/postern/internal/code"
)

const password, token = "pass:word", "the-token"

func encoded(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func knowsPassword(r *http.Request) bool {
	user, given, _ := r.BasicAuth()
	return user == "me" && given == password
}

func behindBasic(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if knowsPassword(r) {
			next(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
	}
}

// behindToken gives anyone a token, which is good only for the repository "public" unless they log in.
func behindToken(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path != "/token" && r.Header.Get("Authorization") == "Bearer "+token:
			next(w, r)
		case r.URL.Path != "/token":
			w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token",service="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		case knowsPassword(r), r.FormValue("refresh_token") == "refresh", r.FormValue("scope") == "repository:public:pull":
			fmt.Fprintf(w, `{"access_token": %q}`, token)
		default:
			fmt.Fprint(w, `{"access_token": "useless"}`)
		}
	}
}

// loggedIn returns options with a config.json, and with docker-credential-test if there is a script.
func loggedIn(t *testing.T, settings, script string) Options {
	options := optionsFor(t)
	home := options.Caller.Home
	write(home+"/.docker/config.json", settings)
	options.Caller.Environ = []string{"PATH=" + home + ":" + os.Getenv("PATH")}
	if script != "" {
		write(home+"/docker-credential-test", "#!/bin/sh\n"+script)
	}
	return options
}

func auths(key string, entry object) string { return asJSON(object{"auths": object{key: entry}}) }

func TestALoginIsFoundInEachForm(t *testing.T) {
	good := object{"auth": encoded("me:" + password)}
	for _, guard := range []func(http.HandlerFunc) http.HandlerFunc{behindBasic, behindToken} {
		host := serve(t, guard(repository()))
		ref := host + "/app:v1"
		helper := fmt.Sprintf(`[ "$1 $(cat)" = "get %s" ] && echo '{"Username": "me", "Secret": "%s"}'`, host, password)
		for _, settings := range []string{
			auths(host, good), auths("https://"+host+"/v1/", good), "\ufeff" + auths(host, good) + "\r\n",
			auths(host, object{"auth": encoded("me:" + password + "\n")}), auths(host, object{"username": "me", "password": password}),
			`{"credsStore": "test"}`, `{"credsStore": "missing", "credHelpers": {"` + host + `": "test"}}`,
		} {
			pull(t, ref, loggedIn(t, settings, helper)).gives(content)
		}
		options := loggedIn(t, auths("127.0.0.1", good), "")
		pull(t, ref, options).fails(code.ImageNotFound, "gives none", "docker login "+host)
		options.Caller.Environ = []string{"DOCKER_CONFIG=" + loggedIn(t, auths(host, good), "").Caller.Home + "/.docker"}
		pull(t, ref, options).gives(content)
		pull(t, ref, loggedIn(t, auths(host, object{"auth": encoded("me:wrong")}), "")).fails(code.ImageNotFound, "refuses the login")
	}
	host := serve(t, behindToken(repository()))
	for _, settings := range []string{auths(host, object{"identitytoken": "refresh"}), auths(host, object{"registrytoken": token}), `{"credsStore": "test"}`} {
		pull(t, host+"/app:v1", loggedIn(t, settings, `echo '{"Username": "<token>", "Secret": "refresh"}'`)).gives(content)
	}
}

func TestDockerHubsLoginIsUnderItsOldName(t *testing.T) {
	for _, key := range []string{dockerHubKey, "docker.io"} {
		l := login{options: loggedIn(t, auths(key, object{"auth": encoded("me:x")}), ""), host: "docker.io"}
		if found := must(l.lookUp(t.Context())); found.Password != "x" {
			t.Errorf("%s: got %v", key, found)
		}
	}
}

func TestABrokenLoginMattersOnlyToAPrivateImage(t *testing.T) {
	host := serve(t, behindToken(repository()))
	const store = `{"credsStore": "test"}`
	for _, c := range []struct{ settings, script, words string }{
		{"{\n" + password, "", "config.json is not valid JSON, at line 2"},
		{auths(host, object{"auth": password}), "", "not USER:PASSWORD in base64"},
		{store, "", "docker-credential-test is not in PATH"},
		{`{"credsStore": "x/../docker-credential-test"}`, "exit 0", "is not in PATH"},
		{store, "echo " + password + "; echo " + password + " >&2; exit 3", "failed: exit status 3"},
		{store, "echo " + password, "did not answer in JSON"},
		{store, "yes", "failed"},
	} {
		options := loggedIn(t, c.settings, c.script)
		write(options.Caller.Home+"/docker-credential-x/file", "")
		pull(t, host+"/public:v1", options).gives(content)
		pull(t, host+"/app:v1", options).fails(code.ImageUnavailable, c.words).hides(password)
	}
	pull(t, host+"/app:v1", loggedIn(t, store, "echo credentials not found in native keychain; exit 1")).fails(code.ImageNotFound, "docker login")
}

func TestAHelperIsNotWaitedForWithoutLimit(t *testing.T) {
	options := loggedIn(t, `{"credsStore": "test"}`, "sleep 1000")
	options.patience = impatient(t).patience
	pull(t, serve(t, behindBasic(repository()))+"/app:v1", options).fails(code.ImageUnavailable, "did not answer within")
}

func TestALoginDoesNotFollowARedirect(t *testing.T) {
	for _, guard := range []func(http.HandlerFunc) http.HandlerFunc{behindBasic, behindToken} {
		for _, storage := range []http.HandlerFunc{repository(), behindBasic(repository()), behindToken(repository())} {
			elsewhere := serve(t, func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("Authorization") != "" {
					t.Errorf("the other server got %v", r.Header)
				}
				storage(w, r)
			})
			host := serve(t, guard(withLayer(func(w http.ResponseWriter, r *http.Request) {
				http.Redirect(w, r, "http://"+elsewhere+r.URL.Path+"?signature=signed", http.StatusTemporaryRedirect)
			})))
			got := pull(t, host+"/app:v1", loggedIn(t, auths(host, object{"auth": encoded("me:" + password)}), ""))
			if got.hides("signed"); got.err != nil {
				got.fails(code.ImageUnavailable, elsewhere+" answered 401")
			} else {
				got.gives(content)
			}
		}
	}
}

func TestNoErrorRepeatsALogin(t *testing.T) {
	secrets := []string{password, encoded("me:" + password), token}
	for _, guard := range []func(http.HandlerFunc) http.HandlerFunc{behindBasic, behindToken} {
		for _, echo := range []func(*http.Request) string{
			func(r *http.Request) string { return r.Header.Get("Authorization") },
			func(*http.Request) string { return strings.Repeat("x", maxQuoted-len(password)) + password + "x" },
		} {
			host := serve(t, guard(func(w http.ResponseWriter, r *http.Request) {
				http.Error(w, asJSON(object{"errors": []object{{"message": echo(r)}}}), http.StatusBadRequest)
			}))
			pull(t, host+"/app:v1", loggedIn(t, auths(host, object{"auth": secrets[1]}), "")).fails(code.ImageUnavailable, "400").hides(secrets...)
		}
	}
}
