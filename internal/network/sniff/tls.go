package sniff

import "golang.org/x/crypto/cryptobyte"

const (
	recordAlert     = 21
	recordHandshake = 22
	clientHello     = 1
	serverName      = 0

	handshakeHeader = 4
	maxRecord       = 1 << 14
	// maxHello is about what a hello's fields add up to when each is at its longest.
	maxHello = 2 << 16
)

func scanTLS(data []byte) ([]string, State) {
	if len(data) < 2 {
		return nil, Unclear
	}
	var hosts []string
	handshake, state := joinRecords(data)
	if state == Complete {
		hosts, state = scanHello(handshake[handshakeHeader:])
	}
	if startsLikeRecord(data) || startsLikeHello(handshake) {
		return hosts, state
	}
	// Some servers ignore the version number, so a whole ClientHello counts with any version.
	// But another protocol's length prefix can start like a record, and must get through.
	switch state {
	case Incomplete:
		state = Unclear
	case Malformed:
		state = Complete
	case Unclear, Complete:
	}
	return hosts, state
}

// startsLikeRecord reports whether data, as far as it goes, has the first six
// bytes that TLS clients send: a record's header, and a hello's type or an alert's level.
func startsLikeRecord(data []byte) bool {
	bounds := [][2]byte{{3, 3}, {1, 4}, {0, maxRecord >> 8}, {0, 255}, {clientHello, clientHello}}
	if data[0] == recordAlert {
		bounds = [][2]byte{{3, 3}, {1, 4}, {0, 0}, {2, 2}, {1, 2}}
	}
	for i, b := range data[1:min(len(data), 1+len(bounds))] {
		if b < bounds[i][0] || b > bounds[i][1] {
			return false
		}
	}
	return true
}

// startsLikeHello reports whether a handshake message has the type, a length and
// a version that a server might accept.
func startsLikeHello(message []byte) bool {
	return len(message) > handshakeHeader && message[0] == clientHello &&
		message[1] <= maxHello>>16 && message[handshakeHeader] >= 3
}

// joinRecords returns the first handshake message, or as much of it as there is.
func joinRecords(records cryptobyte.String) (handshake []byte, state State) {
	for {
		var kind uint8
		var fragment cryptobyte.String
		if !records.ReadUint8(&kind) {
			return handshake, Incomplete
		}
		if kind != recordHandshake && kind != recordAlert {
			return handshake, Malformed
		}
		if !records.Skip(2) || !records.ReadUint16LengthPrefixed(&fragment) {
			return handshake, Incomplete
		}
		if kind == recordAlert { // Servers ignore warning alerts.
			continue
		}
		handshake = append(handshake, fragment...)
		if len(handshake) > 0 && handshake[0] != clientHello {
			return handshake, Malformed
		}
		var hello cryptobyte.String
		if message := cryptobyte.String(handshake); message.Skip(1) && message.ReadUint24LengthPrefixed(&hello) {
			return handshake[:handshakeHeader+len(hello)], Complete
		}
	}
}

func scanHello(hello cryptobyte.String) (hosts []string, state State) {
	const versionAndRandom = 2 + 32
	var session, ciphers, compression, extensions cryptobyte.String
	if !hello.Skip(versionAndRandom) || !hello.ReadUint8LengthPrefixed(&session) ||
		!hello.ReadUint16LengthPrefixed(&ciphers) || !hello.ReadUint8LengthPrefixed(&compression) {
		return nil, Malformed
	}
	if !hello.Empty() && (!hello.ReadUint16LengthPrefixed(&extensions) || !hello.Empty()) {
		return nil, Malformed
	}
	for !extensions.Empty() {
		var kind uint16
		var extension, names cryptobyte.String
		if !extensions.ReadUint16(&kind) || !extensions.ReadUint16LengthPrefixed(&extension) {
			return nil, Malformed
		}
		if kind != serverName {
			continue
		}
		if !extension.ReadUint16LengthPrefixed(&names) || !extension.Empty() {
			return nil, Malformed
		}
		for !names.Empty() {
			var name cryptobyte.String
			if !names.Skip(1) || !names.ReadUint16LengthPrefixed(&name) {
				return nil, Malformed
			}
			hosts = append(hosts, string(name))
		}
	}
	return hosts, Complete
}
