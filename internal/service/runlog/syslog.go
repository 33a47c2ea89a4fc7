package runlog

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/syslog"
	"time"
	"unicode/utf8"

	"github.com/postern/postern/internal/service/jsonline"
	"github.com/postern/postern/internal/sys/blocking"
)

const (
	// maxMessage leaves room for the header within the 8,096 bytes at which rsyslog cuts by default.
	maxMessage = 8000
	// partText is so short because each byte can be a quote or a backslash, which then takes two.
	partText = 3800
	// syslogWait bounds the wait for a daemon that has stopped reading.
	syslogWait = 10 * time.Second
)

// Syslog is a connection to the system's log.
type Syslog struct{ writer *syslog.Writer }

// DialSyslog connects to the system's log.
func DialSyslog() (Syslog, error) {
	writer, err := syslog.New(syslog.LOG_USER|syslog.LOG_INFO, "postern")
	if err != nil {
		return Syslog{}, fmt.Errorf("no daemon takes messages at /dev/log: %w", err)
	}
	return Syslog{writer}, nil
}

// Append sends line as one message, or in parts if it is too long for one.
func (s Syslog) Append(line Line) error {
	all, err := messages(line)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), syslogWait)
	defer cancel()
	for _, message := range all {
		_, err := blocking.Call(ctx, func() (int, error) { return s.writer.Write(message) }, nil)
		if errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("its daemon did not take the line within %v", syslogWait)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// Close does not wait for a write that Append gave up on.
func (s Syslog) Close() error {
	go s.writer.Close()
	return nil
}

// part is a piece of a long line. The texts of a run's parts, in order, are that line.
type part struct {
	ID      string `json:"id"`
	Started string `json:"started"`
	Part    int    `json:"part"`
	Parts   int    `json:"parts"`
	Text    string `json:"text"`
}

func messages(line Line) ([][]byte, error) {
	text, err := line.encode()
	if err != nil || len(text) <= maxMessage {
		return [][]byte{text}, err
	}
	var pieces []string
	for text = bytes.TrimSuffix(text, []byte("\n")); len(text) > 0; {
		size := min(len(text), partText)
		for size < len(text) && !utf8.RuneStart(text[size]) {
			size--
		}
		pieces, text = append(pieces, string(text[:size])), text[size:]
	}
	id := fmt.Sprintf("%.64s", line.ID) // a refused run's can have any length
	var all [][]byte
	for n, piece := range pieces {
		var message bytes.Buffer
		if err := jsonline.Write(&message, part{id, line.Started, n + 1, len(pieces), piece}); err != nil {
			return nil, err
		}
		all = append(all, message.Bytes())
	}
	return all, nil
}
