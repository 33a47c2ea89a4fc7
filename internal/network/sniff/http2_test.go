package sniff

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/http2/hpack"
)

const frameSettings = 4

func frame(kind, flags byte, payload string) string {
	return string([]byte{0, byte(len(payload) >> 8), byte(len(payload)), kind, flags, 0, 0, 0, 1}) + payload
}

// headerBlock encodes pairs of a name and a value, with Huffman coding where that is shorter.
func headerBlock(pairs ...string) string {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for pair := range slices.Chunk(pairs, 2) {
		_ = encoder.WriteField(hpack.HeaderField{Name: pair[0], Value: pair[1]})
	}
	return block.String()
}

func request(pairs ...string) string {
	return frame(frameHeaders, flagEndHeaders, headerBlock(pairs...))
}

func TestHTTP2(t *testing.T) {
	block := headerBlock(":method", "GET", ":authority", "a.test:8080")
	const largerTable = "\x3f\xe1\xff\x03"
	for _, c := range []struct {
		name, frames, hosts string
		state               State
	}{
		{"authority", request(":authority", "a.test"), "a.test", Complete},
		{"host", request(":authority", "a.test", "Host", "b.test"), "a.test b.test", Complete},
		{"URL as path", request(":path", "http://b.test/"), "b.test", Complete},
		{"no name", request(":path", "/"), "", Complete},
		{"after an unknown frame", frame(0xfe, flagEndHeaders, "x") + request("host", "a.test"), "a.test", Complete},
		{"larger table", frame(frameHeaders, flagEndHeaders, largerTable+block), "a.test", Complete},
		{
			"padding, priority and continuation",
			frame(frameHeaders, flagPadded|flagPriority, "\x03prior"+block[:4]+"pad") + frame(frameContinuation, 0, "") +
				frame(frameContinuation, flagEndHeaders|flagPadded, block[4:]),
			"a.test", Complete,
		},
		{"repeated name", request("host", "a.test", "host", "a.test"), "", Malformed},
		{"too much padding", frame(frameHeaders, flagEndHeaders|flagPadded, "\xff"+block), "", Malformed},
		{"cut block", frame(frameHeaders, flagEndHeaders, block[:4]), "", Malformed},
		{"interrupted", frame(frameHeaders, 0, block) + frame(frameSettings, 0, ""), "", Malformed},
		{"continuation alone", frame(frameContinuation, flagEndHeaders, block), "", Malformed},
	} {
		hosts, state := Scan([]byte(preface+frame(frameSettings, 0, "")+c.frames), false)
		if state != c.state || strings.Join(hosts, " ") != c.hosts {
			t.Errorf("%s: got %q, state %d", c.name, hosts, state)
		}
	}
}

func TestOnlyTheHTTP2RequestIsHeld(t *testing.T) {
	start := preface + frame(frameSettings, 0, "\x00\x03\x00\x00\x00\x64")
	data := start + frame(frameHeaders, 0, "\x82") + frame(frameContinuation, flagEndHeaders, headerBlock("host", "a.test"))
	for n := range len(data) {
		want := Unclear
		if n > len(start)+3 { // The fourth byte of a frame is its type.
			want = Incomplete
		}
		if _, state := Scan([]byte(data[:n]), false); state != want {
			t.Errorf("%d of %d bytes: state %d", n, len(data), state)
		}
	}
}

func TestInexactPrefaceIsMalformed(t *testing.T) {
	for _, data := range []string{"PRI * HTTP/2.0\n\nSM\r\n\r\n", "\r\n" + preface, "PRI * HTTP/2.0\r\n\r\nsm\r\n\r\n"} {
		if _, state := Scan([]byte(data+request("host", "a.test")), false); state != Malformed {
			t.Errorf("%q: state %d", data, state)
		}
	}
}

// FuzzHTTP2 holds that nothing after the preface passes for another protocol, and
// that more bytes never change a verdict.
func FuzzHTTP2(f *testing.F) {
	f.Add(frame(frameSettings, 0, "")+request(":authority", "a.test"), "more")
	f.Fuzz(func(t *testing.T, frames, more string) {
		hosts, state := Scan([]byte(preface+frames), false)
		if state == Unclear {
			if GiveUp([]byte(preface+frames)) != Malformed {
				t.Error("it passed without a request")
			}
			return
		}
		later, laterState := Scan([]byte(preface+frames+more), false)
		if state != Incomplete && (laterState != state || !slices.Equal(later, hosts)) {
			t.Errorf("%q, state %d became %q, state %d", hosts, state, later, laterState)
		}
	})
}
