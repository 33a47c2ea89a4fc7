// Package sniff finds the server's name in the first bytes that a client
// sends: a TLS ClientHello or the head of an HTTP/1 or HTTP/2 request.
package sniff

// State classifies the bytes that a client has sent so far.
type State int

const (
	// Malformed is TLS or HTTP whose name cannot be told for certain.
	Malformed State = iota
	// Incomplete is the start of TLS or HTTP. The bytes must be held.
	Incomplete
	// Unclear may yet become a hello or a request, but its client may now wait for
	// an answer, as in other protocols and at the start of HTTP/2. No server can
	// act on it as a request, so the bytes may pass as long as scanning goes on.
	Unclear
	// Complete is a whole hello or head, or another protocol.
	Complete
)

// Scan examines all that a client has sent, and ended says that no more will
// come. With Complete it returns every host that the server might use, as
// written but without a port: none for another protocol or a nameless request.
func Scan(data []byte, ended bool) (hosts []string, state State) {
	switch {
	case len(data) > 0 && (data[0] == recordHandshake || data[0] == recordAlert):
		hosts, state = scanTLS(data)
	case hasPreface(data):
		hosts, state = scanHTTP2(data)
	default:
		hosts, state = scanHTTP(data, ended)
	}
	switch {
	case ended && state == Unclear:
		return nil, Complete
	case ended && state == Incomplete:
		return nil, Malformed
	}
	return hosts, state
}

// IsTLSOrHTTP tells a hello or a request without a name from another protocol, where [Scan] has found no host.
func IsTLSOrHTTP(data []byte) bool {
	if len(data) > 0 && (data[0] == recordHandshake || data[0] == recordAlert) {
		handshake, _ := joinRecords(data)
		return startsLikeHello(handshake)
	}
	return startsWithRequestLine(data)
}

// IsHTTP2 reports whether data starts with the whole preface of cleartext HTTP/2.
func IsHTTP2(data []byte) bool { return len(data) >= len(preface) && hasPreface(data) }
