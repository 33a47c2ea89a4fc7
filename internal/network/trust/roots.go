package trust

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"

	"github.com/postern/postern/internal/text/document"
)

// MaxFileSize bounds a file of certificates. A system's whole bundle has about 220 KiB.
const MaxFileSize = 4 << 20

const (
	beginCertificate = "-----BEGIN CERTIFICATE-----"
	endCertificate   = "-----END CERTIFICATE-----"
)

// Roots returns the host's roots and extra. It reads every root, which takes over 10 ms.
func Roots(extra []*x509.Certificate) (*x509.CertPool, error) {
	pool, err := x509.SystemCertPool()
	if err != nil {
		return nil, fmt.Errorf("read the host's root certificates: %w", err)
	}
	for _, certificate := range extra {
		pool.AddCert(certificate)
	}
	return pool, nil
}

// Parse reads the PEM certificates in a user's file. It ignores the text and the keys between
// them, but a damaged certificate is an error, and so is a file with none.
func Parse(data []byte) ([]*x509.Certificate, error) {
	if len(data) > MaxFileSize {
		return nil, fmt.Errorf("it is larger than %d MiB", MaxFileSize>>20)
	}
	parts := bytes.Split(document.Text(data), []byte(beginCertificate))
	if len(parts) == 1 {
		return nil, errors.New("it has no line " + beginCertificate)
	}
	var all []*x509.Certificate
	line := 1
	for n, part := range parts[1:] {
		line += bytes.Count(parts[n], []byte("\n"))
		certificate, err := parseOne(part)
		if err != nil {
			return nil, fmt.Errorf("the certificate at line %d is damaged: %w", line, err)
		}
		all = append(all, certificate)
	}
	return all, nil
}

// parseOne reads what follows a BEGIN line. Unlike pem.Decode, it accepts indented and joined lines.
func parseOne(text []byte) (*x509.Certificate, error) {
	body, _, ended := bytes.Cut(text, []byte(endCertificate))
	if !ended {
		return nil, errors.New("it has no line " + endCertificate)
	}
	der, err := base64.StdEncoding.AppendDecode(nil, bytes.Join(bytes.Fields(body), nil))
	if err != nil {
		return nil, errors.New("it is not base64")
	}
	return x509.ParseCertificate(der)
}

// Encode returns certificates as PEM.
func Encode(certificates ...*x509.Certificate) []byte {
	var text []byte
	for _, certificate := range certificates {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})...)
	}
	return text
}
