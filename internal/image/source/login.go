package source

import (
	"context"
	"encoding/base64"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
	"oras.land/oras-go/v2/registry/remote/auth"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/internal/text/reference"
	"github.com/postern/postern/policy"
)

// dockerHubKey is the name under which Docker keeps the login for Docker Hub.
const dockerHubKey = "https://index.docker.io/v1/"

// login finds the caller's credential for one registry, when that first asks for one.
type login struct {
	options Options
	host    string

	once  sync.Once
	found auth.Credential
	// err is why none could be looked up. A public image needs none, so only a refusal reports it.
	err error

	mu      sync.Mutex
	secrets map[string]bool
}

// dockerSettings is Docker's config.json.
type dockerSettings struct {
	Auths       map[string]dockerAuth
	CredsStore  string
	CredHelpers map[string]string
}

type dockerAuth struct{ Auth, Username, Password, IdentityToken, RegistryToken string }

func (l *login) credential(ctx context.Context, _ string) (auth.Credential, error) {
	l.once.Do(func() {
		l.found, l.err = l.lookUp(ctx)
		l.keepSecret(l.found.Password, l.found.RefreshToken, l.found.AccessToken)
	})
	return l.found, nil
}

func (l *login) settingsPath() string { return SettingsPath(l.options.Caller) }

// SettingsPath returns the file with the caller's logins. It may be relative.
func SettingsPath(caller account.Caller) string {
	if folder, _ := caller.LookupEnv("DOCKER_CONFIG"); folder != "" {
		return folder + "/config.json"
	}
	return caller.Home + "/.docker/config.json"
}

func (l *login) lookUp(ctx context.Context) (auth.Credential, error) {
	path := l.settingsPath()
	file, _, err := openRegular(l.options.Caller, path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return auth.EmptyCredential, nil
	}
	if err != nil {
		return auth.EmptyCredential, fileProblem(path, err)
	}
	data, err := readDocument(file, path)
	if err != nil || strings.TrimSpace(string(data)) == "" {
		return auth.EmptyCredential, err
	}
	var settings dockerSettings
	if err := decode(data, path, &settings); err != nil {
		return auth.EmptyCredential, err
	}
	key := l.host
	if key == reference.DockerHub {
		key = dockerHubKey
	}
	helper, ok := entryFor(settings.CredHelpers, key)
	if !ok {
		helper = settings.CredsStore
	}
	if helper != "" {
		return askHelper(ctx, l.options, helper, key)
	}
	entry, _ := entryFor(settings.Auths, key)
	found := auth.Credential{Username: entry.Username, Password: entry.Password, RefreshToken: entry.IdentityToken, AccessToken: entry.RegistryToken}
	if entry.Auth != "" {
		pair, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(entry.Auth), "="))
		if found.Username, found.Password, ok = strings.Cut(string(pair), ":"); err != nil || !ok {
			return auth.EmptyCredential, invalid(`"auth" for %s in %s is not USER:PASSWORD in base64`, l.host, path)
		}
		found.Password = strings.TrimRight(found.Password, "\r\n") // as left by echo USER:PASSWORD | base64
	}
	return found, nil
}

// entryFor returns the entry with this key, or else one for the same host and port. A key can be a URL.
func entryFor[T any](entries map[string]T, key string) (T, bool) {
	entry, ok := entries[key]
	for _, other := range slices.Sorted(maps.Keys(entries)) {
		if !ok && hostOfKey(other) == hostOfKey(key) {
			entry, ok = entries[other], true
		}
	}
	return entry, ok
}

func hostOfKey(key string) string {
	key = strings.ToLower(strings.TrimSpace(key))
	host, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(key, "https://"), "http://"), "/")
	if host == "index.docker.io" || host == "registry-1.docker.io" {
		return reference.DockerHub
	}
	return host
}

func (l *login) command() string {
	return strings.TrimSuffix("docker login "+l.host, " "+reference.DockerHub)
}

// refused explains a 401 or a 403. Registries also give those for an image that does not exist.
func (l *login) refused(detail string) error {
	hint := "check the name, or log in: " + l.command()
	switch {
	case l.err != nil:
		if cause, ok := errors.AsType[policy.Problem](l.err); ok {
			hint = cause.Hint
		}
		return problem(code.ImageUnavailable, hint, "the registry asks for a login, and %v", l.err)
	case l.found == auth.EmptyCredential:
		return problem(code.ImageNotFound, hint, "the image does not exist or needs a login, and %s gives none for %s%s", l.settingsPath(), l.host, detail)
	}
	return problem(code.ImageNotFound, hint, "the image does not exist, or the registry refuses the login from %s%s", l.settingsPath(), detail)
}

// keepSecret records text that no error may hold.
func (l *login) keepSecret(secrets ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.secrets == nil {
		l.secrets = map[string]bool{}
	}
	for _, secret := range secrets {
		l.secrets[secret] = true
	}
}

// detail returns text that a server may have chosen as the end of a message, or nothing if it repeats a secret.
func (l *login) detail(text string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	for secret := range l.secrets {
		if secret != "" && strings.Contains(text, secret) {
			return ""
		}
	}
	return strings.TrimSuffix(": "+short(text), ": ")
}
