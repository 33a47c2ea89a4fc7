package credential

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/postern/postern/policy"
)

const (
	token = "ghp_R4nd0mT0k3nV4lu3F0rT3st1ngPurp0s3s99"
	// awkward is changed by every encoding.
	awkward = `p/w+"<é>&?~~~ 0123456789>>>`
	host    = "api.example"
)

func secret(name, value string, headers ...string) Secret {
	return Secret{policy.Credential{Name: name, Hosts: []string{host}, Headers: headers}, value}
}

func setOf(value string) (_ *Set, placeholder string) {
	s := secret("TOKEN", value)
	return NewSet([]Secret{s}), s.Placeholder()
}

func b64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

// inPieces gives data in reads of random sizes.
func inPieces(data []byte, random *rand.Rand) io.Reader {
	var parts []io.Reader
	for len(data) > 0 {
		n := min(len(data), 1+random.IntN(1<<random.IntN(8)))
		parts, data = append(parts, bytes.NewReader(data[:n])), data[n:]
	}
	return io.MultiReader(parts...)
}

func readAll(t *testing.T, r io.Reader) string {
	t.Helper()
	data, err := io.ReadAll(r)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestEncodedSecretsBecomeTheEncodedPlaceholder(t *testing.T) {
	encoders := []func(string) string{
		strings.Clone, strings.ToUpper, b64,
		func(s string) string { return hex.EncodeToString([]byte(s)) },
		func(s string) string { return base64.RawURLEncoding.EncodeToString([]byte(s)) },
		func(s string) string { return b64(s + ":x-oauth-basic") },
		func(s string) string { return b64("a:" + s) },
		func(s string) string { return b64("ab:" + s) },
		func(s string) string { return b64("abc:" + s) },
		func(s string) string { return b64(s + ":" + s) },
	}
	for _, value := range []string{token, token[1:], token[2:], awkward, "s3cret"} {
		set, placeholder := setOf(value)
		for n, encode := range encoders {
			if got, want := set.Scrub("<"+encode(value)+">"), "<"+encode(placeholder)+">"; got != want {
				t.Errorf("encoder %d of %q: got %s, want %s", n, value, got, want)
			}
		}
	}
}

func TestEscapedSecretsAreReplacedAtTheSameLength(t *testing.T) {
	set, placeholder := setOf(awkward)
	quoted, _ := json.Marshal(awkward)
	php := strings.ReplaceAll(string(quoted), "/", `\/`)
	for _, text := range []string{url.QueryEscape(awkward), url.PathEscape(awkward), string(quoted), php} {
		if got := set.Scrub(text); len(got) != len(text) || !strings.Contains(got, placeholder) {
			t.Errorf("%s became %s", text, got)
		}
	}
}

func TestBase64IsScrubbedAtEachAlignment(t *testing.T) {
	set, placeholder := setOf(awkward)
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
		for offset := range 3 {
			text := encoding.EncodeToString([]byte("Bearer  "[:6+offset] + awkward + `"}`))
			decoded, err := encoding.DecodeString(set.Scrub(text))
			if err != nil || !bytes.Contains(decoded, []byte(placeholder[1:len(placeholder)-1])) {
				t.Errorf("offset %d: got %q, %v", offset, decoded, err)
			}
		}
	}
}

// checkSplits compares the stream with a plain search for each form at each position.
func checkSplits(t *testing.T, value string, filler []byte, seed uint64) {
	t.Helper()
	random := rand.New(rand.NewPCG(seed, 0))
	set := NewSet([]Secret{secret("A", value), secret("B", token)})
	var data []byte
	for range 12 {
		text := set.forms.all[random.IntN(len(set.forms.all))].text
		if random.IntN(3) == 0 {
			text = text[:random.IntN(len(text))]
		}
		data = slices.Concat(data, filler[:random.IntN(len(filler)+1)], text)
	}
	byLength := slices.SortedFunc(slices.Values(set.forms.all), func(a, b *form) int { return len(a.text) - len(b.text) })
	want := bytes.Clone(data)
	for at := range data {
		for _, f := range byLength {
			if bytes.HasPrefix(data[at:], f.text) {
				copy(want[at:], f.replacement)
			}
		}
	}
	got := readAll(t, set.Stream(inPieces(data, random)))
	if got != string(want) || got != set.Scrub(string(data)) || strings.Contains(got, token) {
		t.Fatalf("%q\nbecame %q\nnot    %q", data, got, want)
	}
}

func TestScrubbingDoesNotDependOnSplits(t *testing.T) {
	for seed := range uint64(100) {
		for _, value := range []string{awkward, "aaaaaaaa", "abcabcab", token[:20], strings.Repeat(awkward, 5)} {
			checkSplits(t, value, []byte("ab: g"), seed)
		}
	}
}

func FuzzScrubbing(f *testing.F) {
	f.Add(awkward, []byte("filler"), uint64(1))
	f.Fuzz(func(t *testing.T, value string, filler []byte, seed uint64) {
		if Check(value) == nil && len(value)+len(filler) < 500 {
			checkSplits(t, value, filler, seed)
		}
	})
}

var errStalled = errors.New("the server has sent nothing more")

// beforeStall returns what a client gets while the server, having sent text, is silent.
func beforeStall(scrub func(io.Reader) io.Reader, text string) (string, error) {
	data, err := io.ReadAll(scrub(io.MultiReader(strings.NewReader(text), iotest.ErrReader(errStalled))))
	return string(data), err
}

func TestOnlyAPossiblePrefixIsHeldBack(t *testing.T) {
	set, placeholder := setOf(token)
	for text, want := range map[string]string{
		"data: 1\n\n": "data: 1\n\n", "a " + token[:9]: "a ", token[:9] + "!": token[:9] + "!", token + "\n": placeholder + "\n",
	} {
		if got, _ := beforeStall(set.Stream, text); got != want {
			t.Errorf("of %q the client got %q, not %q", text, got, want)
		}
	}
}

func wsFrame(first byte, payload string) string {
	head := []byte{first, byte(len(payload))}
	switch {
	case len(payload) > 0xffff:
		head = binary.BigEndian.AppendUint64([]byte{first, 127}, uint64(len(payload)))
	case len(payload) > 125:
		head = binary.BigEndian.AppendUint16([]byte{first, 126}, uint16(len(payload)))
	}
	return string(head) + payload
}

func TestWebSocketFramesAreScrubbedAcrossFragments(t *testing.T) {
	set, placeholder := setOf(token)
	frames := func(s string, cut int) string {
		return wsFrame(0x01, "a "+s[:cut]) + wsFrame(0x89, s) + wsFrame(0x00, "") + wsFrame(0x80, s[cut:]) +
			wsFrame(0x82, strings.Repeat(s, 4)) + wsFrame(0x82, strings.Repeat(s, 1700)) + wsFrame(0x88, "\x03\xe8"+s)
	}
	for cut := range len(token) {
		src := inPieces([]byte(frames(token, cut)), rand.New(rand.NewPCG(uint64(cut), 0)))
		if got := readAll(t, set.WebSocket(src)); got != frames(placeholder, cut) {
			t.Fatalf("cut at %d: got %.200q", cut, got)
		}
	}
}

func TestAWholeMessageIsNeverHeldBack(t *testing.T) {
	set, _ := setOf(token)
	for message, scrub := range map[string]func(io.Reader) io.Reader{
		wsFrame(0x81, "ping"): set.WebSocket, "\x00\x00\x00\x00\x04ping": set.grpc,
	} {
		if got, _ := beforeStall(scrub, message); got != message {
			t.Errorf("of %q the client got %q", message, got)
		}
	}
}

func TestMessagesThatCannotBeScrubbedEndTheStream(t *testing.T) {
	set, _ := setOf(token)
	endless := wsFrame(0x01, "g") + strings.Repeat(wsFrame(0x89, ""), maxWaitingFrames+1)
	for message, scrub := range map[string]func(io.Reader) io.Reader{
		wsFrame(0xc1, "deflated"): set.WebSocket, "\x81\x81maskx": set.WebSocket, "\x89\x7e\xff\xff": set.WebSocket,
		endless: set.WebSocket, "\x01\x00\x00\x00\x04gzip": set.grpc,
	} {
		if got, err := beforeStall(scrub, message); len(got) > 2 || errors.Is(err, errStalled) {
			t.Errorf("of %.20q the client got %.20q, %v", message, got, err)
		}
	}
}

func BenchmarkStream(b *testing.B) {
	set, _ := setOf(token)
	noise := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for name, data := range map[string][]byte{"binary": noise, "base64": []byte(b64(string(noise)))} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				_, _ = io.Copy(io.Discard, set.Stream(bytes.NewReader(data)))
			}
		})
	}
}
