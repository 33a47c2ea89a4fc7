package trust

import (
	"crypto/sha1" //nolint:gosec // NSS finds a certificate's trust by this hash.
	"crypto/x509"
	"encoding/asn1"
	"fmt"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/ext/serdes"
)

// NSSPath is where Chromium looks for a user's roots, from the home folder. It reads no variable and no bundle.
const NSSPath = ".pki/nssdb/cert9.db"

// nssObjects has a row for the certificate, and one that trusts it to sign for servers. A column is a
// PKCS #11 attribute, named by its number in hexadecimal:
//
//	0 class, 1 token, 2 private, 3 label, 11 value, 80 certificate type, 81 issuer, 82 serial number,
//	101 subject, 102 id, 170 modifiable, ce534352 email address, ce536358 to ce53635b trust for servers,
//	clients, code and email, ce536360 step-up, ce5363b4 SHA-1, ce5363b5 MD5
const nssObjects = `
PRAGMA page_size = 1024;
CREATE TABLE nssPublic (id PRIMARY KEY UNIQUE ON CONFLICT ABORT, a0, a1, a2, a3, a11, a80, a81, a82, a101, a102, a170,
	ace534352, ace536358, ace536359, ace53635a, ace53635b, ace536360, ace5363b4, ace5363b5);
INSERT INTO nssPublic (id, a0, a1, a2, a3, a81, a82, a11, a80, a101, a102)
	VALUES (1, x'00000001', x'01', x'00', x'%[1]x', x'%[2]x', x'%[3]x', x'%[4]x', x'00000000', x'%[2]x', x'%[5]x');
INSERT INTO nssPublic (id, a0, a1, a2, a3, a81, a82, ace536358, ace536359, ace53635a, ace53635b, ace536360, ace5363b4)
	VALUES (2, x'ce534353', x'01', x'00', x'%[1]x', x'%[2]x', x'%[3]x',
		x'ce534352', x'ce534353', x'ce534353', x'ce534353', x'00', x'%[6]x');`

// NSSDatabase returns an NSS database that trusts one self-signed authority.
func NSSDatabase(authority *x509.Certificate) ([]byte, error) {
	serial, err := asn1.Marshal(authority.SerialNumber)
	if err != nil {
		return nil, err
	}
	db, err := sqlite3.Open(":memory:")
	if err != nil {
		return nil, err
	}
	defer db.Close()
	hash := sha1.Sum(authority.Raw) //nolint:gosec // as above
	err = db.Exec(fmt.Sprintf(nssObjects,
		authority.Subject.CommonName, authority.RawSubject, serial, authority.Raw, authority.SubjectKeyId, hash))
	if err != nil {
		return nil, err
	}
	return serdes.Serialize(db, "main")
}
