package githttp

import (
	"bytes"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/postern/postern/policy"
)

const (
	none   = "0000000000000000000000000000000000000000"
	some   = "0123456789abcdef0123456789abcdef01234567"
	none64 = none + "000000000000000000000000"
	some64 = some + "89abcdef0123456789abcdef"
	create = none + " " + some + " "
	remove = some + " " + none + " "
)

// lines returns pkt-lines and a flush-pkt.
func lines(texts ...string) string {
	var out []byte
	for _, text := range texts {
		out = appendLine(out, text)
	}
	return string(out) + flush
}

// readable has each push's refs, with a colon before those that it deletes.
var readable = map[string]struct{ body, refs string }{
	"the probe":          {flush, ""},
	"only shallow lines": {lines("shallow " + some + "\n"), ""},
	"one ref":            {lines(create+"refs/heads/a\x00 report-status side-band-64k") + "PACK", "refs/heads/a"},
	"no capabilities":    {lines(create+"refs/heads/é\n") + "PACK", "refs/heads/é"},
	"a delete":           {lines(create+"refs/tags/a\x00atomic\n", remove+"refs/heads/b"), "refs/tags/a :refs/heads/b"},
	"shallow":            {lines("shallow "+some, "shallow "+some+"\n", create+"refs/heads/a\x00"), "refs/heads/a"},
	"push options":       {lines(create+"refs/heads/a\x00push-options") + lines("ci.skip") + "PACK", "refs/heads/a"},
	"SHA-256": {
		lines("shallow "+some64, none64+" "+some64+" refs/heads/a\x00object-format=sha256", some64+" "+none64+" refs/heads/b"),
		"refs/heads/a :refs/heads/b",
	},
}

var unreadable = map[string]struct{ body, says string }{
	"nothing":                  {"", "ends within"},
	"no flush":                 {strings.TrimSuffix(lines(create+"refs/heads/a"), flush), "ends within"},
	"half a line":              {lines(create + "refs/heads/a")[:50], "ends within"},
	"commands after the probe": {flush + lines(create+"refs/heads/main"), "does not end"},
	"a delimiter":              {"0001" + lines(create+"refs/heads/main"), "pkt-line"},
	"an empty line":            {"0004" + lines(create+"refs/heads/main"), "pkt-line"},
	"a signed length":          {"+05d" + create + "refs/a/" + flush, "pkt-line"},
	"too long a line":          {"fff1", "pkt-line"},
	"gzip":                     {"\x1f\x8b\x08\x00", "pkt-line"},
	"a signed push":            {lines("push-cert\x00report-status", "certificate version 0.1\n"), "--no-signed"},
	"a late certificate":       {lines(create+"refs/heads/a", "push-cert\n"), "--no-signed"},
	"a late shallow line":      {lines(create+"refs/heads/a", "shallow "+some), "object ids"},
	"more in a shallow line":   {lines("shallow " + some + "\n" + create + "refs/heads/main"), "object ids"},
	"late capabilities":        {lines(create+"refs/heads/a", create+"refs/heads/main\x00/a"), "not valid"},
	"a command as capability":  {lines(create + "refs/heads/a\x00\n" + create + "refs/heads/main"), "control character"},
	"two commands in a line":   {lines(create + "refs/heads/a\n" + create + "refs/heads/main"), "not valid"},
	"SHA-256 unannounced":      {lines(none64 + " " + some64 + " refs/heads/a"), "object ids"},
	"mixed ids":                {lines(some64 + " " + none + " refs/heads/a\x00object-format=sha256"), "object ids"},
	"a short id":               {lines(some + " 0 refs/heads/a"), "object ids"},
	"not hexadecimal":          {lines(some + " " + none[:20] + "x" + none[21:] + " refs/heads/a"), "object ids"},
	"dot segments":             {lines(create + "refs/heads/agent/../main"), "not valid"},
	"HEAD":                     {lines(create + "HEAD"), "not under refs/"},
	"a long ref":               {lines(create + "refs/" + strings.Repeat("a", maxRef)), "over 1024 bytes"},
}

func describe(refs []policy.RefChange) string {
	var names []string
	for _, ref := range refs {
		if ref.Delete {
			ref.Name = ":" + ref.Name
		}
		names = append(names, ref.Name)
	}
	return strings.Join(names, " ")
}

func TestPushIsReadAndHandedBack(t *testing.T) {
	for name, c := range readable {
		push, err := ReadPush(iotest.OneByteReader(strings.NewReader(c.body)))
		if err != nil || push.Refs == nil || describe(push.Refs) != c.refs {
			t.Errorf("%s: got %v and %v, want %q", name, push.Refs, err, c.refs)
		} else if body, _ := io.ReadAll(push.Body); string(body) != c.body {
			t.Errorf("%s: the body became %q", name, body)
		}
	}
}

func TestAmbiguousPushIsRefused(t *testing.T) {
	for name, c := range unreadable {
		if _, err := ReadPush(strings.NewReader(c.body)); err == nil || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%s: got %v, want %q", name, err, c.says)
		}
	}
}

func TestPackIsNotReadAhead(t *testing.T) {
	body := strings.NewReader(lines(create+"refs/heads/a") + "PACK")
	if _, err := ReadPush(body); err != nil || body.Len() != len("PACK") {
		t.Errorf("got %v, with %d bytes left", err, body.Len())
	}
}

func TestCommandsAreBounded(t *testing.T) {
	for _, line := range []string{create + "refs/heads/a", "shallow " + some} {
		fit := maxCommands / (lengthDigits + len(line))
		if _, err := ReadPush(strings.NewReader(lines(slices.Repeat([]string{line}, fit)...))); err != nil {
			t.Errorf("%d lines: %v", fit, err)
		}
		body := strings.NewReader(lines(slices.Repeat([]string{line}, 2*fit)...))
		_, err := ReadPush(body)
		if read := int(body.Size()) - body.Len(); err == nil || read > maxCommands+maxLine {
			t.Errorf("got %v after %d bytes", err, read)
		}
	}
}

func TestReportRejectsEveryRef(t *testing.T) {
	status := lines("unpack ok\n", "ng refs/a/a postern: another ref of this push was refused\n", "ng refs/a/b no\n")
	for capabilities, want := range map[string]string{
		"report-status":                  status,
		"report-status-v2 side-band-64k": lines(messageBand+"ask\n", dataBand+status),
	} {
		push, err := ReadPush(strings.NewReader(lines(create+"refs/a/a\x00"+capabilities, create+"refs/a/b")))
		if got := push.Report("refs/a/b", "no", "ask"); err != nil || !push.WantsReport() || string(got) != want {
			t.Errorf("%s: got %q and %v, want %q", capabilities, got, err, want)
		}
	}
}

// refsForGit finds the commands as read_head_info in git's receive-pack does, with none of its checks.
func refsForGit(body []byte) (refs []policy.RefChange) {
	for rest := bytes.NewReader(body); ; {
		line, _ := readLine(rest)
		if line == "" {
			return refs
		}
		line, _, _ = strings.Cut(strings.TrimSuffix(line, "\n"), "\x00")
		if !strings.HasPrefix(line, "shallow ") {
			digits := strings.IndexByte(line, ' ')
			refs = append(refs, policy.RefChange{Name: line[2*digits+2:], Delete: line[digits+1:][:digits] == none64[:digits]})
		}
	}
}

func FuzzPush(f *testing.F) {
	for _, c := range readable {
		f.Add([]byte(c.body))
	}
	for _, c := range unreadable {
		f.Add([]byte(c.body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		push, err := ReadPush(bytes.NewReader(body))
		report := bytes.NewReader(push.Report("", "no", "ask"))
		for report.Len() > 0 {
			if _, err := readLine(report); err != nil {
				t.Fatalf("the report: %v", err)
			}
		}
		if err != nil {
			return
		}
		if sent, _ := io.ReadAll(push.Body); !bytes.Equal(sent, body) {
			t.Errorf("the body became %q", sent)
		}
		if want := refsForGit(body); !slices.Equal(push.Refs, want) {
			t.Errorf("got %v, but git would read %v", push.Refs, want)
		}
	})
}
