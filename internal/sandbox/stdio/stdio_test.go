package stdio

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

type plainSink struct{ io.Writer }

func (plainSink) Flush() error { return nil }

// shell runs script on the streams, with no sandbox.
func shell(t *testing.T, config Config, script string) {
	t.Helper()
	config.Owner, config.Sink = os.Geteuid(), func(_ int, dst io.Writer) Sink { return plainSink{dst} }
	s, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	cmd := exec.Command("sh", "-c", script)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = s.Files[0], s.Files[1], s.Files[2]
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	s.Start()
	if err := cmd.Wait(); err != nil {
		t.Fatal(err)
	}
	if complete, err := s.Wait(nil); !complete || err != nil {
		t.Fatal(complete, err)
	}
}

func inputs(t *testing.T, text string) map[string]*os.File {
	name := filepath.Join(t.TempDir(), "in")
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	file, _ := os.Open(name)
	pipe, w, _ := os.Pipe()
	go func() { _, _ = io.WriteString(w, text); w.Close() }()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	socket, peer := os.NewFile(uintptr(ends[0]), "socket"), os.NewFile(uintptr(ends[1]), "peer")
	go func() { _, _ = io.WriteString(peer, text); peer.Close() }()
	t.Cleanup(func() { file.Close(); pipe.Close(); socket.Close() })
	return map[string]*os.File{"file": file, "pipe": pipe, "socket": socket}
}

func TestUnreadInputIsLeftForTheNextReader(t *testing.T) {
	rest := strings.Repeat("more\n", 500_000)
	for kind, in := range inputs(t, "one\ntwo\n"+rest) {
		var out bytes.Buffer
		for _, script := range []string{"true", "read x; echo $x", "read x; echo $x", "cat"} {
			shell(t, Config{Stdin: in, Stdout: &out, Stderr: io.Discard}, script)
			out.WriteString("|")
		}
		if out.String() != "|one\n|two\n|"+rest+"|" {
			t.Errorf("%s: %d bytes, %.30q", kind, out.Len(), out.String())
		}
	}
}

func TestOneFileKeepsBothStreamsInOrder(t *testing.T) {
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	shell(t, Config{Stdout: log, Stderr: log}, "for n in $(seq 300); do echo o; echo e >&2; done")
	if got, _ := os.ReadFile(log.Name()); string(got) != strings.Repeat("o\ne\n", 300) {
		t.Errorf("%q", got)
	}
}

func TestAPipeHeldElsewhereDoesNotHoldTheRun(t *testing.T) {
	release := filepath.Join(t.TempDir(), "held")
	var out bytes.Buffer
	shell(t, Config{Stdout: &out, Stderr: io.Discard}, "touch "+release+"; while test -e "+release+"; do sleep .1; done & echo last")
	if out.String() != "last\n" {
		t.Errorf("%q", out.String())
	}
}
