package trust

import (
	"crypto/x509"
	"slices"
)

// Folder holds the files that are made for the command. It is in the sandbox's own root.
const Folder = "/.postern"

// Files is the file system that the command will see.
type Files interface {
	// Resolve follows links, to a file that the command can see. A relative name is in its working folder.
	Resolve(name string) (resolved string, ok bool)
	// Read returns a regular file that the command can read, by a path from Resolve.
	Read(resolved string) (data []byte, ok bool)
	// Glob is as [path/filepath.Glob]. It may list what the command cannot see.
	Glob(pattern string) []string
}

// WritableFiles is the file system of a command that can install packages, as in an image.
type WritableFiles interface {
	Files
	// Vacant follows links, to a place where nothing is and a file can be created.
	Vacant(name string) (resolved string, ok bool)
}

// Setup makes clients trust an authority, besides the roots that they would trust without it.
type Setup struct {
	// Covers replace files that exist, and New are created in [Folder] or in a vacant place. Both are by path.
	Covers, New map[string][]byte
	// Env overrides the command's variables.
	Env map[string]string
	// Unreadable lists the command's variables that name no file it can read. They are left as they are.
	Unreadable []string
	// NoRoots says that the system has no bundle, so that the variables name the authority alone.
	NoRoots bool
}

// systemBundles lists where distributions keep their roots.
func systemBundles() []string {
	return []string{
		"/etc/ssl/certs/ca-certificates.crt",                // Debian, Alpine, Arch, NixOS
		"/etc/pki/tls/certs/ca-bundle.crt",                  // Red Hat
		"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", // Red Hat, Fedora
		"/etc/ssl/ca-bundle.pem",                            // SUSE
		"/etc/ssl/cert.pem",                                 // Alpine
	}
}

const redHatAnchors = "/etc/pki/ca-trust/source/anchors"

// variable names a file of roots for some clients.
type variable struct {
	name string
	// adds says that the clients keep their own roots. Otherwise the file replaces them.
	adds bool
	// overrides lists the variables that the clients read if this one is not set.
	overrides []string
	// optional says that another variable serves the same clients, unless the command has this one.
	optional bool
}

func variables() []variable {
	return []variable{
		{name: "SSL_CERT_FILE"}, // OpenSSL, Go, Ruby, httpx, uv
		{name: "CURL_CA_BUNDLE", overrides: []string{"SSL_CERT_FILE", "SSL_CERT_DIR"}},
		{name: "GIT_SSL_CAINFO"},
		{name: "REQUESTS_CA_BUNDLE", overrides: []string{"CURL_CA_BUNDLE"}},
		{name: "PIP_CERT", overrides: []string{"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}},
		{name: "AWS_CA_BUNDLE", overrides: []string{"REQUESTS_CA_BUNDLE"}},
		{name: "CARGO_HTTP_CAINFO", overrides: []string{"SSL_CERT_FILE"}},
		{name: "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"},
		{name: "NODE_EXTRA_CA_CERTS", adds: true},
		{name: "DENO_CERT", adds: true},
		{name: "NIX_SSL_CERT_FILE", optional: true},
		{name: "NPM_CONFIG_CAFILE", optional: true},
		{name: "npm_config_cafile", optional: true},
	}
}

// Plan returns the setup for a command that has the variables env. It changes nothing.
func Plan(authority *x509.Certificate, files Files, env map[string]string) Setup {
	const alone = Folder + "/ca.pem"
	own := Encode(authority)
	s := Setup{Covers: map[string][]byte{}, New: map[string][]byte{alone: own}, Env: map[string]string{}}
	// A file may lack its last line end.
	addToPEM := func(roots []byte) []byte { return slices.Concat(roots, []byte("\n"), own) }

	for _, name := range javaStores(files, env) {
		s.cover(files, name, func(store []byte) []byte { return addToJavaStore(store, authority) })
	}
	bundle := alone
	for _, name := range slices.Backward(systemBundles()) {
		if covered := s.cover(files, name, addToPEM); covered {
			bundle = name
		}
	}
	s.NoRoots = bundle == alone
	if root, ok := files.(WritableFiles); ok {
		// update-ca-certificates and update-ca-trust write the bundle anew from these folders.
		s.create(root, "/usr/local/share/ca-certificates/postern-run.crt", own)
		if _, ok := root.Resolve(redHatAnchors); ok {
			s.create(root, redHatAnchors+"/postern-run.crt", own)
		}
		// The variables then name the bundle that a later install of ca-certificates fills.
		if usual := systemBundles()[0]; s.NoRoots && s.create(root, usual, own) {
			bundle = usual
		}
	}

	isSet := func(name string) bool { return env[name] != "" }
	for _, v := range variables() {
		switch {
		case isSet(v.name):
			s.redirect(files, v.name, env[v.name], addToPEM)
		case v.optional || slices.ContainsFunc(v.overrides, isSet):
		case v.adds:
			s.Env[v.name] = alone
		default:
			s.Env[v.name] = bundle
		}
	}
	return s
}

// create adds a file if its place is vacant, and reports whether it was.
func (s *Setup) create(files WritableFiles, name string, data []byte) bool {
	resolved, ok := files.Vacant(name)
	if ok {
		s.New[resolved] = data
	}
	return ok
}

// cover replaces a file with what edit makes of it, unless that is nil. It reports whether the file is covered.
func (s *Setup) cover(files Files, name string, edit func([]byte) []byte) bool {
	resolved, ok := files.Resolve(name)
	if !ok || s.Covers[resolved] != nil {
		return ok
	}
	if data, ok := files.Read(resolved); ok {
		if data = edit(data); data != nil {
			s.Covers[resolved] = data
		}
	}
	return s.Covers[resolved] != nil
}

// redirect points a variable at an edited copy of the file that it names. The
// file itself is not covered, as it may be one that the command edits or commits.
func (s *Setup) redirect(files Files, variable, name string, edit func([]byte) []byte) {
	resolved, ok := files.Resolve(name)
	if ok && s.Covers[resolved] != nil || s.New[name] != nil {
		return
	}
	var data []byte
	if ok {
		data, ok = files.Read(resolved)
	}
	if !ok {
		s.Unreadable = append(s.Unreadable, variable)
		return
	}
	s.Env[variable] = Folder + "/" + variable + ".pem"
	s.New[s.Env[variable]] = edit(data)
}
