package runner

import (
	"io"
	"sync/atomic"

	"github.com/postern/postern/internal/sandbox/output"
	"github.com/postern/postern/internal/sandbox/stdio"
)

// capturedOutput bounds each captured stream when the policy does not.
const capturedOutput = 1 << 20

func (r *run) connectStreams() (err error) {
	config := stdio.Config{Stdin: r.Stdin, Owner: r.who.OnHost().UID, Sink: r.newSink}
	if !r.Capture {
		config.Stdout, config.Stderr = r.Stdout, r.Stderr
	}
	if r.streams, err = stdio.New(config); err == nil {
		r.onEnd(r.streams.Close)
	}
	return err
}

// sink counts a stream, masks it, and only then clips it, so that a cut cannot
// leave half of a secret unrecognised.
type sink struct {
	masker   *output.Masker
	clipper  *output.Clipper // nil without a limit
	captured *output.Buffer  // nil unless capturing
	tail     output.Tail

	// If the caller's reader stalls, Write can still be running after the run ends.
	// So these are atomic, and the other fields are read only once flushed is set.
	bytes   atomic.Int64
	flushed atomic.Bool
}

func (r *run) newSink(stream int, dst io.Writer) stdio.Sink {
	s, limit := &sink{}, r.Policy.Limits.MaxOutput
	if r.Capture && stream != 0 {
		s.captured = &output.Buffer{}
		dst = s.captured
		if limit == 0 {
			limit = capturedOutput
		}
	} else if dst == nil {
		dst = io.Discard
	}
	if limit > 0 {
		s.clipper = output.Clip(dst, limit)
		dst = s.clipper
	}
	s.masker = r.secrets.Mask(dst)
	r.sinks[stream] = s
	return s
}

func (s *sink) Write(p []byte) (int, error) {
	s.bytes.Add(int64(len(p)))
	s.tail.Add(p)
	return s.masker.Write(p)
}

func (s *sink) Flush() error {
	err := s.masker.Flush()
	if err == nil && s.clipper != nil {
		err = s.clipper.Flush()
	}
	s.flushed.Store(err == nil)
	return err
}

// endOfOutput is not masked, so it is only to be searched.
func (r *run) endOfOutput() (text string) {
	for _, s := range r.sinks {
		if s != nil {
			text += s.tail.String() + "\n"
		}
	}
	return text
}

func (s *sink) summary() Stream {
	if s == nil {
		return Stream{}
	}
	flushed := s.flushed.Load()
	stream := Stream{Bytes: s.bytes.Load()}
	if !flushed {
		stream.Truncated = stream.Bytes > 0
		return stream
	}
	stream.Truncated = s.clipper != nil && s.clipper.Truncated()
	if s.captured != nil {
		stream.Text, stream.Base64 = s.captured.Take()
	}
	return stream
}
