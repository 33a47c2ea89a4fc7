package trust

import (
	"bytes"
	"crypto/sha1" //nolint:gosec // The JKS format has this checksum.
	"crypto/x509"
	"encoding/asn1"
	"encoding/binary"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/crypto/cryptobyte"
)

// javaStores lists where Java may keep its roots. No variable names them without a notice on stderr.
func javaStores(files Files, env map[string]string) []string {
	homes := files.Glob("/usr/lib/jvm/*")
	if home := env["JAVA_HOME"]; home != "" {
		homes = append(homes, home)
	}
	for _, dir := range filepath.SplitList(env["PATH"]) {
		if java, ok := files.Resolve(dir + "/java"); ok {
			homes = append(homes, path.Dir(path.Dir(java)))
		}
	}
	stores := []string{"/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"}
	for _, home := range homes {
		stores = append(stores, home+"/lib/security/cacerts", home+"/lib/security/jssecacerts", home+"/jre/lib/security/cacerts")
	}
	return stores
}

// addToJavaStore returns a JKS or PKCS #12 store with one more trusted certificate, or nil for
// another format. It appends, as a library would decode each of some 150 entries at every start.
func addToJavaStore(store []byte, certificate *x509.Certificate) []byte {
	if bytes.HasPrefix(store, []byte("\xfe\xed\xfe\xed\x00\x00\x00\x02")) {
		return addToJKS(store, certificate)
	}
	return addToPKCS12(store, certificate)
}

// addToJKS edits a file that has a magic number, a version, a count, the entries and a checksum.
func addToJKS(store []byte, certificate *x509.Certificate) []byte {
	const countAt, headerSize, trustedCertificate = 8, 12, 2
	if len(store) < headerSize+sha1.Size {
		return nil
	}
	b := cryptobyte.NewBuilder(slices.Clone(store[:len(store)-sha1.Size]))
	addText := func(text string) {
		b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes([]byte(text)) })
	}
	b.AddUint32(trustedCertificate)
	addText(strings.ToLower(certificate.Subject.CommonName)) // Java looks an alias up in lower case.
	b.AddUint64(uint64(certificate.NotBefore.UnixMilli()))
	addText("X.509")
	b.AddUint32LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes(certificate.Raw) })
	out := b.BytesOrPanic()
	binary.BigEndian.PutUint32(out[countAt:], binary.BigEndian.Uint32(out[countAt:])+1)

	// The checksum begins with the usual password in UTF-16, and a phrase that the format fixes.
	sum := sha1.New() //nolint:gosec // as above
	sum.Write([]byte("\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00t" + "Mighty Aphrodite"))
	sum.Write(out)
	return sum.Sum(out)
}

// The structures of PKCS #12, from RFC 7292.
type (
	pfx struct {
		Version  int
		AuthSafe contentInfo
	}
	// contentInfo also has the shape of a CertBag.
	contentInfo struct {
		Type    asn1.ObjectIdentifier
		Content []byte `asn1:"explicit,tag:0"`
	}
	safeBag struct {
		Type       asn1.ObjectIdentifier
		Value      contentInfo `asn1:"explicit,tag:0"`
		Attributes []attribute `asn1:"set"`
	}
	attribute struct {
		Type   asn1.ObjectIdentifier
		Values []asn1.ObjectIdentifier `asn1:"set"`
	}
)

// addToPKCS12 drops the store's MAC, which is optional. Since version 18, a JDK's own store has none.
func addToPKCS12(store []byte, certificate *x509.Certificate) []byte {
	type oid = asn1.ObjectIdentifier
	var (
		data, certBag      = oid{1, 2, 840, 113549, 1, 7, 1}, oid{1, 2, 840, 113549, 1, 12, 10, 1, 3}
		x509Certificate    = oid{1, 2, 840, 113549, 1, 9, 22, 1}
		trustedFor, anyUse = oid{2, 16, 840, 1, 113894, 746875, 1, 1}, oid{2, 5, 29, 37, 0}
	)
	var file pfx
	var contents []asn1.RawValue
	if _, err := asn1.Unmarshal(store, &file); err != nil {
		return nil
	}
	if _, err := asn1.Unmarshal(file.AuthSafe.Content, &contents); err != nil {
		return nil
	}
	encode := func(value any) []byte {
		der, _ := asn1.Marshal(value) // These types always encode.
		return der
	}
	bag := safeBag{certBag, contentInfo{x509Certificate, certificate.Raw}, []attribute{{trustedFor, []oid{anyUse}}}}
	added := asn1.RawValue{FullBytes: encode(contentInfo{data, encode([]safeBag{bag})})}
	file.AuthSafe.Content = encode(append(contents, added))
	return encode(file)
}
