package runner

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/network/httpproxy"
	certificates "github.com/postern/postern/internal/network/trust"
	"github.com/postern/postern/internal/sandbox/rootfs"
)

// trust is what a run needs if it decrypts.
type trust struct {
	certificates.Setup
	authority *certificates.Authority
	proxy     *httpproxy.Proxy
	// nssDatabase waits for it.
	nssDatabase func() ([]byte, error)
}

// decrypts reports whether any host has a rule or a credential.
func (r *run) decrypts() bool { return r.Policy.Network.HasRules() || len(r.Policy.Credentials) > 0 }

// makeAuthority makes the run's certificate authority and its proxy, if any host is decrypted.
func (r *run) makeAuthority() (err error) {
	var extra []*x509.Certificate
	if r.UpstreamCA != nil {
		if extra, err = certificates.Parse(r.UpstreamCA); err != nil {
			return invalid("give certificates in PEM format", "UpstreamCA cannot be used: %v", err)
		}
	}
	if !r.decrypts() {
		if extra != nil && !r.usesRegistry() {
			r.warn(code.NotEnforced, "a client verifies other hosts itself: give it the file, as with --env SSL_CERT_FILE=FILE",
				"--upstream-ca has no effect, as no host has a rule or a credential")
		}
		return nil
	}
	if r.trust.authority, err = certificates.NewAuthority(); err != nil {
		return fmt.Errorf("make a certificate authority: %w", err)
	}
	r.trust.nssDatabase = sync.OnceValues(func() ([]byte, error) { return certificates.NSSDatabase(r.trust.authority.Root()) })
	go r.trust.nssDatabase() //nolint:errcheck // the later call gets the same error
	roots := sync.OnceValues(func() (*x509.CertPool, error) { return certificates.Roots(extra) })
	go roots() //nolint:errcheck // the later calls get the same error
	r.trust.proxy = httpproxy.New(httpproxy.Config{
		Certificate: r.trust.authority.Certificate, Roots: roots, Credentials: r.credentials, Installation: r.Installation != "",
	})
	return nil
}

// planTrust chooses the files and variables that make the command's clients trust the authority.
func (r *run) planTrust() error {
	t := &r.trust
	if t.authority == nil {
		return nil
	}
	env := map[string]string{"PATH": r.searchPath(), "HOME": r.layout.Home}
	var files certificates.Files = visibleFiles{r}
	if r.hasRoot() {
		files = &rootsFiles{visibleFiles: visibleFiles{r}, left: maxTrustBytes}
		maps.Copy(env, r.root.variables())
	}
	maps.Copy(env, r.toolchains.Env)
	maps.Copy(env, r.env)
	var database string
	var isOwn bool
	err := r.who.invoker.Do(func() error {
		t.Setup = certificates.Plan(t.authority.Root(), files, env)
		database, isOwn = r.ownPlace(filepath.Join("/", env["HOME"], certificates.NSSPath))
		return nil
	})
	if err != nil {
		return err
	}
	maps.Copy(r.env, t.Env)
	for _, name := range t.Unreadable {
		r.warn(code.PathNotFound, "show the file with --read, or do not pass the variable",
			"%s names no file that the command can read, so its clients will not trust the hosts that are decrypted", name)
	}
	if t.NoRoots {
		r.warn(code.HostUnsupported, "install ca-certificates, and do not hide it",
			"the command sees no bundle of root certificates, so most clients will trust only the hosts that are decrypted")
	}
	// Chromium's database is never put in a folder of the host.
	if isOwn {
		t.New[database], err = t.nssDatabase()
	}
	return err
}

// ownPlace follows the links in name, and reports whether a new file there would end with the run and replace nothing.
func (r *run) ownPlace(name string) (resolved string, ok bool) {
	if r.hasRoot() {
		at, exists := r.layout.Resolve(name)
		kind := r.stepOver(cmp.Or(at, "/")).Kind
		return at, at != "" && !exists && (r.layout.InRoot(at) || kind == fs.Home || kind == fs.Scratch)
	}
	resolved = r.withoutLinks(name)
	kind := r.stepOver(resolved).Kind
	return resolved, kind == fs.Home || kind == fs.Scratch
}

// addFiles adds the setup's files to the sandbox's root.
func (t *trust) addFiles(root *rootfs.Spec) {
	if t.authority == nil {
		return
	}
	maps.Copy(root.Files, t.Covers)
	maps.Copy(t.New, root.NewFiles)
	root.NewFiles = t.New
}

// visibleFiles reads the host's files that the command can read too.
type visibleFiles struct{ *run }

func (v visibleFiles) Resolve(name string) (string, bool) {
	if !filepath.IsAbs(name) {
		name = v.layout.Workdir + "/" + name
	}
	if _, err := os.Stat(name); err != nil { // Most names do not exist, and this tells soonest.
		return "", false
	}
	resolved, err := filepath.EvalSymlinks(name)
	return resolved, err == nil && v.layout.Shows(name)
}

func (visibleFiles) Glob(pattern string) []string {
	names, _ := filepath.Glob(pattern) // The patterns are valid.
	return names
}

func (v visibleFiles) Read(resolved string) ([]byte, bool) {
	// Another run may have put a link or a FIFO in the path since it was resolved.
	how := unix.OpenHow{Flags: unix.O_RDONLY | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(unix.AT_FDCWD, resolved, &how)
	if err != nil {
		return nil, false
	}
	file := os.NewFile(uintptr(fd), resolved)
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() > certificates.MaxFileSize {
		return nil, false
	}
	// The file was opened with the invoker's access, and the command may have less.
	if info.Mode()&0o004 == 0 && (v.who.UID != v.who.invoker.UID || v.who.UID == 0) {
		return nil, false
	}
	data := make([]byte, info.Size())
	_, err = io.ReadFull(file, data)
	return data, err == nil
}
