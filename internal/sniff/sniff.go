// Package sniff finds the server's name in the first bytes that a client
// sends: a TLS ClientHello or the head of an HTTP request.
package sniff

// State says what the bytes so far amount to.
type State int

const (
	// Malformed is TLS or HTTP whose name cannot be told for certain.
	Malformed State = iota
	// Incomplete is the start of TLS or HTTP. The bytes must be held.
	Incomplete
	// Unclear may yet become TLS or HTTP, but is as likely another protocol
	// whose client now waits for an answer. No server can act on it as a
	// request, so the bytes may pass as long as scanning goes on.
	Unclear
	// Complete is a whole hello or head, or another protocol.
	Complete
)

// Scan examines all that a client has sent, and ended says that no more will
// come. With Complete it returns every host that the server might go by, as
// written but without a port: none for another protocol or a nameless request.
func Scan(data []byte, ended bool) (hosts []string, state State) {
	if len(data) > 0 && (data[0] == recordHandshake || data[0] == recordAlert) {
		hosts, state = scanTLS(data)
	} else {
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
