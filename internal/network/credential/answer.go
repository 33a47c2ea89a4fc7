package credential

import (
	"bufio"
	"cmp"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// Answer scrubs what a credential's host sends back for one request.
type Answer struct {
	set *Set
	// wanted is the range that the client asked for, or nil.
	wanted *byteRange
}

// Expect changes the headers of a request that is about to be sent, so that its answer can be scrubbed.
func (s *Set) Expect(request *http.Request) *Answer {
	header := request.Header
	header.Set("Accept-Encoding", "identity")
	header.Del("Sec-Websocket-Extensions")
	for _, name := range []string{"Grpc-Accept-Encoding", "Connect-Accept-Encoding"} {
		if header.Get(name) != "" {
			header.Set(name, "identity")
		}
	}
	return &Answer{set: s, wanted: widenRange(header, int64(s.forms.longest))}
}

// ScrubHeader scrubs the values in place, and drops a header whose name has a secret in it.
func (s *Set) ScrubHeader(header http.Header) {
	for name, values := range header {
		if lower := strings.ToLower(name); s.Scrub(lower) != lower { // net/http has changed its case.
			delete(header, name)
		}
		for i, value := range values {
			values[i] = s.Scrub(value)
		}
	}
}

// Scrub replaces the secrets in the status, the headers, the body and the trailers of response. After an
// upgrade the body can still be written to. If it returns an error, none of response may be passed on.
func (a *Answer) Scrub(response *http.Response) error {
	s := a.set
	response.Status = s.Scrub(response.Status)
	s.ScrubHeader(response.Header)
	s.ScrubHeader(response.Trailer)
	if conn, ok := response.Body.(io.ReadWriteCloser); ok && response.StatusCode == http.StatusSwitchingProtocols {
		return s.scrubUpgraded(response, conn)
	}
	body, err := decoded(response)
	if err != nil {
		return err
	}
	kind := response.Header.Get("Content-Type")
	if strings.HasPrefix(kind, "application/grpc") && !strings.HasPrefix(kind, "application/grpc-web-text") {
		body = s.grpc(body)
	} else {
		body = s.Stream(body)
	}
	if response.StatusCode == http.StatusPartialContent && a.wanted != nil {
		body, err = a.wanted.narrow(response, body)
	}
	response.Body = &scrubbedBody{body, response.Body, response, s}
	return err
}

func (s *Set) scrubUpgraded(response *http.Response, conn io.ReadWriteCloser) error {
	if !strings.EqualFold(response.Header.Get("Upgrade"), "websocket") {
		return errors.New("the server switched to a protocol other than WebSocket, in which postern cannot look for the secret")
	}
	if response.Header.Get("Sec-Websocket-Extensions") != "" {
		return errors.New("the server chose a WebSocket extension, with which postern cannot look for the secret")
	}
	response.Body = struct {
		io.Reader
		io.WriteCloser
	}{s.WebSocket(conn), conn}
	return nil
}

// scrubbedBody also scrubs the trailers, which net/http fills in when the body ends.
type scrubbedBody struct {
	clean    io.Reader
	original io.Closer
	response *http.Response
	set      *Set
}

func (b *scrubbedBody) Read(p []byte) (int, error) {
	n, err := b.clean.Read(p)
	if err != nil {
		b.set.ScrubHeader(b.response.Trailer)
	}
	return n, err
}

func (b *scrubbedBody) Close() error { return b.original.Close() }

// decoded returns the body without its compression, and makes the headers say so.
func decoded(response *http.Response) (io.Reader, error) {
	encoding := strings.ToLower(strings.Join(response.Header.Values("Content-Encoding"), ", "))
	empty := response.ContentLength == 0 || response.StatusCode == http.StatusNotModified ||
		response.Request != nil && response.Request.Method == http.MethodHead
	if encoding == "" || encoding == "identity" || empty {
		return response.Body, nil
	}
	known := encoding == "gzip" || encoding == "x-gzip" || encoding == "deflate"
	if !known || response.StatusCode == http.StatusPartialContent {
		return nil, fmt.Errorf("the server sent status %d with the encoding %.40q, in which postern cannot look for the secret",
			response.StatusCode, encoding)
	}
	response.ContentLength = -1
	for _, name := range []string{"Content-Encoding", "Content-Length", "Content-Md5", "Content-Digest", "Accept-Ranges"} {
		response.Header.Del(name)
	}
	src := bufio.NewReader(response.Body)
	var plain io.Reader
	return &pieces{next: func(buffer []byte) (_ []byte, err error) {
		if plain == nil { // This waits for the body, which must not delay the headers.
			plain, err = decompressor(encoding, src)
			return nil, err
		}
		n, err := plain.Read(buffer)
		if errors.Is(err, io.EOF) { // A decompressor can end before the body does, and the trailers come after that.
			_, err = io.Copy(io.Discard, src)
			err = cmp.Or(err, io.EOF)
		}
		return buffer[:n], err
	}}, nil
}

func decompressor(encoding string, src *bufio.Reader) (io.Reader, error) {
	start, err := src.Peek(2)
	switch {
	case err != nil:
		return nil, err
	case encoding != "deflate":
		return gzip.NewReader(src)
	case start[0]&0x0f == 8 && (int(start[0])<<8|int(start[1]))%31 == 0:
		return zlib.NewReader(src)
	}
	return flate.NewReader(src), nil // Some servers leave out zlib's header.
}

// Echoes reports whether a server answers this method with the request's own headers. TRACK is IIS's name for TRACE.
func Echoes(method string) bool { return method == http.MethodTrace || method == "TRACK" }
