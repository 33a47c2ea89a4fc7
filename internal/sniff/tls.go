package sniff

import "golang.org/x/crypto/cryptobyte"

const (
	recordAlert     = 21
	recordHandshake = 22
	clientHello     = 1
	serverName      = 0
)

func scanTLS(data []byte) ([]string, State) {
	if len(data) < 2 {
		return nil, Unclear
	}
	hosts, state := scanRecords(data)
	if data[1] == 3 {
		return hosts, state
	}
	// Some servers overlook the version of the first record, so a hello counts
	// under any. But a length prefix starts like this too, and must get through.
	switch state {
	case Incomplete:
		state = Unclear
	case Malformed:
		state = Complete
	case Unclear, Complete:
	}
	return hosts, state
}

// scanRecords joins records until they hold the first handshake message.
func scanRecords(records cryptobyte.String) ([]string, State) {
	var handshake []byte
	for {
		var kind uint8
		var fragment cryptobyte.String
		if !records.ReadUint8(&kind) {
			return nil, Incomplete
		}
		if kind != recordHandshake && kind != recordAlert {
			return nil, Malformed
		}
		if !records.Skip(2) || !records.ReadUint16LengthPrefixed(&fragment) {
			return nil, Incomplete
		}
		if kind == recordAlert { // Servers pass over warnings.
			continue
		}
		handshake = append(handshake, fragment...)
		if len(handshake) > 0 && handshake[0] != clientHello {
			return nil, Malformed
		}
		var hello cryptobyte.String
		if message := cryptobyte.String(handshake); message.Skip(1) && message.ReadUint24LengthPrefixed(&hello) {
			return scanHello(hello)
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
