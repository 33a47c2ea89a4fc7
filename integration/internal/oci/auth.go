package oci

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"golang.org/x/crypto/bcrypt"
)

// Auth is how a registry authenticates its clients.
type Auth int

// The kinds of authentication.
const (
	Open           Auth = iota
	Basic               // User and Password, with each request
	Token               // a token, for which the client gives User and Password
	AnonymousToken      // a token that anyone gets, as from Docker Hub
)

// The one account of each registry.
const (
	User     = "puller"
	Password = "the-registrys-password"
)

// configureAuth returns the auth section of the registry's configuration.
func (r *Registry) configureAuth(dir string) (string, error) {
	file := dir + "/auth"
	if r.auth == Open {
		return "", nil
	}
	if r.auth == Basic {
		hash, err := bcrypt.GenerateFromPassword([]byte(Password), bcrypt.MinCost)
		return "auth: {htpasswd: {realm: lab, path: " + file + "}}",
			errors.Join(err, os.WriteFile(file, fmt.Appendf(nil, "%s:%s\n", User, hash), 0o600))
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return "", err
	}
	template := &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour), IsCA: true, BasicConstraintsValid: true}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	r.tokens = &tokenService{key: key, certificate: der, anonymous: r.auth == AnonymousToken}
	return fmt.Sprintf("auth: {token: {realm: 'https://%s/token', service: lab, issuer: lab, rootcertbundle: %s}}", r.Name, file),
		errors.Join(err, os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
}

// tokenService gives out the signed tokens that the registry checks.
type tokenService struct {
	key         *ecdsa.PrivateKey
	certificate []byte
	anonymous   bool
}

func (t *tokenService) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	if user, password, _ := r.BasicAuth(); !t.anonymous && (user != User || password != Password) {
		http.Error(out, "wrong user or password", http.StatusUnauthorized)
		return
	}
	repository, _, _ := strings.Cut(strings.TrimPrefix(r.FormValue("scope"), "repository:"), ":")
	out.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(out, `{"token": %q}`, t.sign(repository, "pull"))
}

func (t *tokenService) sign(repository string, actions ...string) string {
	type object = map[string]any
	encode := func(part object) string {
		data, _ := json.Marshal(part) // It holds only text and numbers.
		return base64.RawURLEncoding.EncodeToString(data)
	}
	text := encode(object{"typ": "JWT", "alg": "ES256", "x5c": [][]byte{t.certificate}}) + "." + encode(object{
		"iss": "lab", "aud": "lab", "sub": User, "exp": time.Now().Add(time.Hour).Unix(),
		"access": []object{{"type": "repository", "name": repository, "actions": actions}},
	})
	hash := sha256.Sum256([]byte(text))
	r, s, err := ecdsa.Sign(rand.Reader, t.key, hash[:])
	if err != nil {
		panic(err) // The key is valid.
	}
	return text + "." + base64.RawURLEncoding.EncodeToString(append(r.FillBytes(make([]byte, 32)), s.FillBytes(make([]byte, 32))...))
}
