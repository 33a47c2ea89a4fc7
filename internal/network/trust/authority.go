// Package trust holds the certificates of a run that decrypts: its own authority,
// the files and variables that make clients trust it, and the roots that servers
// are verified against.
package trust

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"
)

const (
	day = 24 * time.Hour
	// backdating is for clients that round the time, and clocks that are set back.
	backdating = day
	// authorityLife outlasts any run, as the command cannot be given a second authority.
	authorityLife = 3650 * day
	leafLife      = 7 * day
	// maxLeaves bounds the cache, as a command can ask for any name below a wildcard.
	maxLeaves = 1024
)

// Authority signs certificates for one run. Its keys exist only in this process's memory.
type Authority struct {
	root *x509.Certificate
	// leafKey is the key of every leaf.
	key, leafKey *ecdsa.PrivateKey
	now          func() time.Time

	mu     sync.Mutex
	leaves map[string]*tls.Certificate
}

// NewAuthority makes an authority with a new key.
func NewAuthority() (*Authority, error) {
	a := &Authority{now: time.Now, leaves: map[string]*tls.Certificate{}}
	var err error
	if a.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	if a.leafKey, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	// Clients find an issuer by its name, so a run inside another needs a name of its own.
	template := a.template("postern "+rand.Text()[:12], authorityLife)
	template.IsCA, template.MaxPathLenZero = true, true
	template.KeyUsage = x509.KeyUsageCertSign | x509.KeyUsageCRLSign
	// Only the parsed certificate has the key identifier, which strict clients want in each leaf.
	a.root, err = a.sign(template, template, a.key)
	return a, err
}

// Certificate returns a leaf for one name or address. It is safe for concurrent use.
func (a *Authority) Certificate(host string) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := a.now()
	if c := a.leaves[host]; c != nil && now.After(c.Leaf.NotBefore) && now.Add(day).Before(c.Leaf.NotAfter) {
		return c, nil
	}
	// A host name can be too long for a common name, and clients do not look for it there.
	template := a.template("postern", leafLife)
	template.KeyUsage, template.ExtKeyUsage = x509.KeyUsageDigitalSignature, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	if address, err := netip.ParseAddr(host); err == nil {
		template.IPAddresses = []net.IP{address.AsSlice()}
	} else {
		template.DNSNames = []string{host}
	}
	leaf, err := a.sign(template, a.root, a.leafKey)
	if err != nil {
		return nil, fmt.Errorf("make a certificate for %q: %w", host, err)
	}
	if len(a.leaves) >= maxLeaves {
		clear(a.leaves)
	}
	a.leaves[host] = &tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: a.leafKey, Leaf: leaf}
	return a.leaves[host], nil
}

func (a *Authority) template(name string, life time.Duration) *x509.Certificate {
	return &x509.Certificate{
		Subject:   pkix.Name{CommonName: name},
		NotBefore: a.now().Add(-backdating), NotAfter: a.now().Add(life),
		BasicConstraintsValid: true,
	}
}

func (a *Authority) sign(template, issuer *x509.Certificate, subjectKey *ecdsa.PrivateKey) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, subjectKey.Public(), a.key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// Root returns the authority's own certificate.
func (a *Authority) Root() *x509.Certificate { return a.root }
