package stdio

import (
	"bytes"
	"io"
	"os"
)

// atomicWrite is PIPE_BUF: the kernel never mixes a write of up to this size with another.
const atomicWrite = 4096

// lineWriter ends each write at the end of a line, within atomicWrite if it can.
// The command's short writes are read in bulk, and written so they would be mixed
// with those of other processes that share the pipe.
type lineWriter struct{ io.Writer }

// keepingLines wraps dst if it is a pipe or a socket. A write to a file is atomic at any size.
func keepingLines(dst io.Writer) io.Writer {
	if file := fileOf(dst); file != nil {
		if info, err := file.Stat(); err == nil && info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0 {
			return lineWriter{dst}
		}
	}
	return dst
}

func (w lineWriter) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		var n int
		n, err = w.Writer.Write(firstLines(p[written:]))
		written += n
	}
	return written, err
}

// firstLines returns as many lines as fit in an atomic write, or else one long line.
func firstLines(p []byte) []byte {
	if len(p) <= atomicWrite {
		return p
	}
	end := bytes.LastIndexByte(p[:atomicWrite], '\n')
	if end < 0 {
		end = bytes.IndexByte(p, '\n')
	}
	if end < 0 {
		return p
	}
	return p[:end+1]
}
