package verdict

import "github.com/postern/postern/policy"

// Request is one HTTP request on a connection that is decrypted.
type Request struct {
	policy.HTTPRequest
	// Host is the request's Host header or :authority, exactly as it was sent.
	Host string
	// TLS says that the client's connection is encrypted, and ServerName is then the name in its ClientHello, if any.
	TLS        bool
	ServerName string
}
