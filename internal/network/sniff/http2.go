package sniff

import (
	"bytes"
	"math"
	"strings"

	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/net/http2/hpack"
)

// preface opens a cleartext HTTP/2 connection (RFC 9113, section 3.4).
const preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

const (
	frameHeaders      = 1
	framePushPromise  = 5
	frameContinuation = 9

	flagEndHeaders = 0x04
	flagPadded     = 0x08
	flagPriority   = 0x20

	streamIDSize = 4
	prioritySize = 5
	// tableSize is that of HPACK's dynamic table, unless the server allows another.
	tableSize = 4096
)

// hasPreface reports whether data starts with the preface, or is a start of it.
func hasPreface(data []byte) bool {
	return len(data) > 0 && bytes.HasPrefix([]byte(preface), data[:min(len(data), len(preface))])
}

// scanHTTP2 reads the first request of a connection that hasPreface. The frames
// before that request are Unclear, so they are not held: a gRPC client sends its
// request only after the server has answered them.
func scanHTTP2(data []byte) ([]string, State) {
	frames := cryptobyte.String(data[min(len(data), len(preface)):])
	var block []byte
	for state := Unclear; ; {
		var size uint32
		var kind, flags uint8
		var payload []byte
		if !frames.ReadUint24(&size) || !frames.ReadUint8(&kind) {
			return nil, state
		}
		if kind == framePushPromise || (kind == frameContinuation) != (state == Incomplete) {
			return nil, Malformed
		}
		if kind == frameHeaders {
			state = Incomplete
		}
		if !frames.ReadUint8(&flags) || !frames.Skip(streamIDSize) || !frames.ReadBytes(&payload, int(size)) {
			return nil, state
		}
		if state == Unclear {
			continue
		}
		if kind == frameHeaders {
			var ok bool
			if payload, ok = headerFragment(payload, flags); !ok {
				return nil, Malformed
			}
		}
		block = append(block, payload...)
		if flags&flagEndHeaders != 0 {
			return scanHeaderBlock(block)
		}
	}
}

// headerFragment strips the padding and the priority from a HEADERS frame's payload.
func headerFragment(payload cryptobyte.String, flags uint8) ([]byte, bool) {
	var padding uint8
	if flags&flagPadded != 0 && !payload.ReadUint8(&padding) ||
		flags&flagPriority != 0 && !payload.Skip(prioritySize) || int(padding) > len(payload) {
		return nil, false
	}
	return payload[:len(payload)-int(padding)], true
}

func scanHeaderBlock(block []byte) (hosts []string, state State) {
	decoder := hpack.NewDecoder(tableSize, nil)
	// The server's SETTINGS, which are not read here, may allow any table size.
	decoder.SetAllowedMaxDynamicTableSize(math.MaxUint32)
	fields, err := decoder.DecodeFull(block)
	if err != nil {
		return nil, Malformed
	}
	seen := map[string]bool{}
	for _, field := range fields {
		if len(field.Name) > len(":authority") {
			continue
		}
		name := strings.ToLower(field.Name)
		switch name {
		case ":authority", "host":
			hosts = appendHost(hosts, field.Value)
		case ":path": // A server that translates to HTTP/1.1 may accept a whole URL here.
			hosts = append(hosts, targetHost("", []byte(field.Value), true)...)
		default:
			continue
		}
		// None of the three may repeat, and compression would make repeats cost one byte each.
		if seen[name] {
			return nil, Malformed
		}
		seen[name] = true
	}
	return hosts, Complete
}
