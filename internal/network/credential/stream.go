package credential

import (
	"errors"
	"io"
)

// scrubber replaces secrets in one stream. What it gives out does not depend on how the
// stream is split, and it holds back only bytes that could be the beginning of a secret.
type scrubber struct {
	forms *forms
	// raw is the stream from the first byte that could begin a secret, and clean is the same with its replacements.
	raw, clean []byte
	// decided counts the bytes of raw at which no further secret can begin, and given those that were given out.
	decided, given int
}

// add takes the next bytes, and returns those that are ready, which are valid until the next call.
// With flush it holds nothing back: should those bytes begin a secret after all, only its rest is replaced.
func (s *scrubber) add(p []byte, flush bool) []byte {
	s.raw = append(append(s.raw[:0], s.raw[s.decided:]...), p...)
	s.clean = append(append(s.clean[:0], s.clean[s.decided:]...), p...)
	from := s.given - s.decided
	s.decided = s.forms.unfinished(s.raw)
	s.given = max(from, s.decided)
	if flush {
		s.given = len(s.raw)
	}
	for _, m := range s.forms.find(s.raw) {
		if m.at < s.given {
			copy(s.clean[m.at:], m.replacement)
		}
	}
	return s.clean[from:s.given]
}

// pieces is a reader of what next returns. next may use its argument as a buffer.
type pieces struct {
	next  func(buffer []byte) ([]byte, error)
	ready []byte
	err   error
}

func (r *pieces) Read(p []byte) (int, error) {
	for len(r.ready) == 0 && r.err == nil && len(p) > 0 {
		r.ready, r.err = r.next(p)
	}
	n := copy(p, r.ready)
	r.ready = r.ready[n:]
	if len(r.ready) > 0 {
		return n, nil
	}
	return n, r.err
}

// Stream scrubs src. If src fails, the bytes that were held back are dropped.
func (s *Set) Stream(src io.Reader) io.Reader {
	stream := scrubber{forms: s.forms}
	return &pieces{next: func(buffer []byte) ([]byte, error) {
		n, err := src.Read(buffer)
		return stream.add(buffer[:n], errors.Is(err, io.EOF)), err
	}}
}
