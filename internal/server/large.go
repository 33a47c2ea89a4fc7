package server

import (
	"fmt"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/postern/postern/internal/code"
)

// A request is held in memory until it is answered. The slots for calls bound those that
// start a run. Of the others, mostLarge at once can be longer than smallRequest.
const smallRequest, mostLarge = 64 << 10, 4

// largeRequests counts them.
type largeRequests struct{ count atomic.Int32 }

// limit has r's body fail once it turns out to be one large request too many. Call end after the answer.
func (l *largeRequests) limit(r *http.Request) (end func()) {
	body := &countedBody{ReadCloser: r.Body, of: l}
	r.Body = body
	return func() {
		if body.read > smallRequest {
			l.count.Add(-1)
		}
	}
}

type countedBody struct {
	io.ReadCloser
	of   *largeRequests
	read int
}

func (b *countedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	wasSmall := b.read <= smallRequest
	b.read += n
	if wasSmall && b.read > smallRequest && b.of.count.Add(1) > mostLarge {
		return n, failure(http.StatusTooManyRequests, code.Busy,
			fmt.Sprintf("the server already has %d requests of over %d KiB", mostLarge, smallRequest>>10), "try again")
	}
	return n, err
}
