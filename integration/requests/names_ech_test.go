//go:build integration

package requests

import (
	"crypto/ecdh"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"golang.org/x/crypto/cryptobyte"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

// echKey returns a key for Encrypted Client Hello, and the list of configurations that clients need for it.
func echKey(h *harness.Host, publicName string) (tls.EncryptedClientHelloKey, []byte) {
	const version, x25519, hkdfSHA256, aes128GCM = 0xfe0d, 0x20, 1, 1
	key, err := ecdh.X25519().GenerateKey(rand.Reader)
	h.Must(err)
	var list cryptobyte.Builder
	list.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) {
		b.AddUint16(version)
		b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) {
			b.AddUint8(1) // its id
			b.AddUint16(x25519)
			b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes(key.PublicKey().Bytes()) })
			b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) { b.AddUint32(hkdfSHA256<<16 | aes128GCM) })
			b.AddUint8(0) // no padding
			b.AddUint8LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes([]byte(publicName)) })
			b.AddUint16(0) // no extensions
		})
	})
	configs := list.BytesOrPanic()
	return tls.EncryptedClientHelloKey{Config: configs[2:], PrivateKey: key.Bytes()}, configs
}

// joinedToStreams connects from the sandbox, and joins the connection to stdin and stdout.
const joinedToStreams = `
import select
s = socket.create_connection((sys.argv[1], sys.argv[2]))
print("ready")
while True:
    source = select.select([0, s.fileno()], [], [])[0][0]
    data = os.read(source, 1 << 16)
    if not data: break
    os.write(1 if source else s.fileno(), data)`

// streams is the connection of a run of joinedToStreams.
type streams struct {
	net.Conn
	run *harness.Live
}

func (s streams) Read(p []byte) (int, error)  { return s.run.Stdout.Read(p) }
func (s streams) Write(p []byte) (int, error) { return s.run.Stdin.Write(p) }

func TestEncryptedClientHelloHidesNoNameFromARule(t *testing.T) {
	s := newSharedServer(harness.New(t))
	key, configs := echKey(s.Host, s.api)
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	s.Must(server.Listener.Close())
	s.Must(lab.InInternet(func() (err error) {
		server.Listener, err = net.Listen("tcp", lab.Web4+":0")
		return err
	}))
	server.TLS = &tls.Config{EncryptedClientHelloKeys: []tls.EncryptedClientHelloKey{key}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0) // postern does not trust this server
	server.StartTLS()
	defer server.Close()
	port := server.Listener.Addr().(*net.TCPAddr).Port

	handshake := func(grant string) error {
		run := s.Start("-p "+s.policy(fmt.Sprintf("grants: [%q]", grant)), harness.PythonArgv(joinedToStreams, s.api, port)...)
		defer run.Wait()
		unused, _ := net.Pipe() // for the deadlines
		return tls.Client(streams{unused, run}, &tls.Config{
			ServerName: s.web, EncryptedClientHelloConfigList: configs,
			InsecureSkipVerify:                  true, //nolint:gosec // the command need not care who answers
			EncryptedClientHelloRejectionVerify: func(tls.ConnectionState) error { return nil },
		}).HandshakeContext(t.Context())
	}
	s.Must(handshake(fmt.Sprint("$API:", port)))
	err := handshake(fmt.Sprint("GET https://$API:", port, "/v1/ok"))
	if _, rejected := errors.AsType[*tls.ECHRejectionError](err); !rejected {
		t.Errorf("want the hidden name to be ignored, got %v", err)
	}
}
