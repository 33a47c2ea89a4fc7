package credential

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
)

// unbounded is past the end of any file, and a margin can still be added to it.
const unbounded = math.MaxInt64 / 2

// byteRange is the bytes from first to last, or with suffix set, that many at the end.
type byteRange struct{ first, last, suffix int64 }

// widenRange asks for margin more bytes on each side of a request's range, so that a secret which
// the range cuts through is seen whole. It returns the client's own range. Any but a single
// range of bytes is dropped, and the server then sends everything, as it always may.
func widenRange(header http.Header, margin int64) *byteRange {
	spec, inBytes := strings.CutPrefix(strings.Join(header.Values("Range"), ","), "bytes=")
	header.Del("Range")
	header.Del("Request-Range") // Apache's other name for it
	from, to, hasDash := strings.Cut(spec, "-")
	first, hasFirst := position(from)
	last, hasLast := position(to)
	switch {
	case !inBytes || !hasDash:
	case hasFirst && hasLast && first <= last:
		header.Set("Range", fmt.Sprintf("bytes=%d-%d", max(0, first-margin), last+margin))
		return &byteRange{first: first, last: last}
	case hasFirst && to == "":
		header.Set("Range", fmt.Sprintf("bytes=%d-", max(0, first-margin)))
		return &byteRange{first: first, last: unbounded}
	case from == "" && hasLast && last > 0:
		header.Set("Range", fmt.Sprintf("bytes=-%d", last+margin))
		return &byteRange{last: unbounded, suffix: last}
	}
	return nil
}

func position(text string) (int64, bool) {
	n, err := strconv.ParseUint(text, 10, 63)
	return int64(min(n, unbounded)), err == nil
}

// narrow turns the answer for the widened range into the one for r.
func (r byteRange) narrow(response *http.Response, body io.Reader) (io.Reader, error) {
	var start, end int64
	var size string
	_, err := fmt.Sscanf(response.Header.Get("Content-Range"), "bytes %d-%d/%s", &start, &end, &size)
	if err != nil || start < 0 || end < start || end >= unbounded {
		return nil, errors.New("the server sent a part of its answer without a valid Content-Range")
	}
	if r.suffix > 0 {
		r.first = end + 1 - r.suffix
	}
	first, last := max(r.first, start), min(r.last, end)
	response.ContentLength = max(0, last-first+1)
	response.Header.Set("Content-Length", strconv.FormatInt(response.ContentLength, 10))
	response.Header.Del("Content-Md5")
	response.Header.Del("Content-Digest")
	response.Header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%s", first, last, size))
	if first > last {
		response.StatusCode, response.Status = http.StatusRequestedRangeNotSatisfiable, ""
		response.Header.Set("Content-Range", "bytes */"+size)
	}
	// It reads the margin at the end too, so that the connection can be used again.
	skip, left := first-start, response.ContentLength
	return &pieces{next: func(buffer []byte) ([]byte, error) {
		n, err := body.Read(buffer)
		skipped := min(skip, int64(n))
		taken := min(left, int64(n)-skipped)
		skip, left = skip-skipped, left-taken
		return buffer[skipped : skipped+taken], err
	}}, nil
}
