// Package githttp reads which refs a push over git's smart HTTP protocol would
// change, and words a refusal so that git prints it. See gitprotocol-pack(5).
package githttp

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/text/gitref"
	"github.com/postern/postern/policy"
)

const (
	// maxCommands bounds the bytes before the pack, which are held in memory. It is enough for about 8,000 refs.
	maxCommands = 1 << 20
	// maxRef bounds the length of a ref's name.
	maxRef = 1024

	// A pkt-line starts with four hexadecimal digits, which give its length with themselves.
	lengthDigits = 4
	maxLine      = 65520
	flush        = "0000"
)

// Push is the start of a request to git-receive-pack.
type Push struct {
	// Refs is empty for the request with which git tests its credentials before a large push.
	Refs []policy.RefChange
	// Body gives the whole request, byte for byte. It reads the push options and the pack only on demand.
	Body io.Reader

	// What the client's capabilities ask for.
	reportStatus, sideBand, sha256 bool
}

// ReadPush reads body up to the end of its commands. It accepts less than git does, so that
// no server can find a command that is not in Refs. After an error the push can only be refused.
func ReadPush(body io.Reader) (*Push, error) {
	var held bytes.Buffer
	push := &Push{Refs: []policy.RefChange{}}
	if err := push.readCommands(io.TeeReader(body, &held)); err != nil {
		return push, err
	}
	push.Body = io.MultiReader(&held, body)
	return push, nil
}

func (p *Push) readCommands(body io.Reader) error {
	for room := maxCommands; ; {
		line, err := readLine(body)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return errors.New("the push ends within its list of refs")
		} else if err != nil {
			return err
		} else if line == "" {
			break
		}
		room -= lengthDigits + len(line)
		if room < 0 {
			return fmt.Errorf("the push's list of refs is over %d MiB: push fewer refs at a time", maxCommands>>20)
		}
		if err := p.add(strings.TrimSuffix(line, "\n")); err != nil {
			return err
		}
	}
	if len(p.Refs) > 0 {
		return nil
	}
	if _, err := io.ReadFull(body, make([]byte, 1)); !errors.Is(err, io.EOF) {
		return errors.New("the push names no ref, but does not end there")
	}
	return nil
}

// readLine returns the text of one pkt-line, which is empty only for a flush-pkt.
func readLine(body io.Reader) (string, error) {
	digits := make([]byte, lengthDigits)
	if _, err := io.ReadFull(body, digits); err != nil || string(digits) == flush {
		return "", err
	}
	length, err := strconv.ParseUint(string(digits), 16, 16)
	if err != nil || length <= lengthDigits || length > maxLine {
		return "", errors.New("the push is not in git's pkt-line format")
	}
	line := make([]byte, length-lengthDigits)
	_, err = io.ReadFull(body, line)
	return string(line), err
}

// add reads "shallow ID" or "OLD-ID NEW-ID REF". The first command may end with a NUL and the client's capabilities.
func (p *Push) add(line string) error {
	first := len(p.Refs) == 0
	if id, shallow := strings.CutPrefix(line, "shallow "); shallow && first && (isID(id, 40) || isID(id, 64)) {
		return nil
	}
	if command, capabilities, found := strings.Cut(line, "\x00"); found && first {
		if strings.ContainsFunc(capabilities, isControl) {
			return errors.New("the push has a control character in its capabilities")
		}
		asked := strings.Split(capabilities, " ")
		p.reportStatus = slices.Contains(asked, "report-status") || slices.Contains(asked, "report-status-v2")
		p.sideBand, p.sha256 = slices.Contains(asked, "side-band-64k"), slices.Contains(asked, "object-format=sha256")
		line = command
	}
	if line == "push-cert" {
		return errors.New("a signed push cannot be checked against git rules: push with --no-signed")
	}
	digits := 40
	if p.sha256 {
		digits = 64
	}
	fields := strings.SplitN(line, " ", 3)
	if len(fields) != 3 || !isID(fields[0], digits) || !isID(fields[1], digits) {
		return errors.New("the push has a line that is not two object ids and a ref")
	}
	if len(fields[2]) > maxRef {
		return fmt.Errorf("the push names a ref of over %d bytes", maxRef)
	}
	if !gitref.IsName(fields[2]) {
		return errors.New("the push names a ref that is not valid, or is not under refs/")
	}
	p.Refs = append(p.Refs, policy.RefChange{Name: fields[2], Delete: strings.Trim(fields[1], "0") == ""})
	return nil
}

func isID(text string, digits int) bool {
	return len(text) == digits && strings.Trim(text, "0123456789abcdef") == ""
}

func isControl(r rune) bool { return r < ' ' || r == 0x7f }
