package runlog

import (
	"encoding/json"
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

func open(t *testing.T, name string) File {
	t.Helper()
	file, err := os.OpenFile(name, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return File{File: file, Reader: file}
}

func TestRunsOfOneProcessMendACutLineOnce(t *testing.T) {
	name := t.TempDir() + "/log"
	if _, err := open(t, name).WriteString("{cut"); err != nil {
		t.Fatal(err)
	}
	var writers sync.WaitGroup
	for range 50 {
		file := open(t, name)
		writers.Go(func() {
			if err := file.Append(Line{Command: []string{strings.Repeat("x", 20_000)}}); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	text, _ := os.ReadFile(name)
	lines := strings.Fields(string(text))
	if len(lines) != 51 || lines[0] != "{cut" {
		t.Fatalf("got %d lines, beginning %.20q", len(lines), text)
	}
	for _, line := range lines[1:] {
		if !json.Valid([]byte(line)) {
			t.Errorf("not JSON: %.80s", line)
		}
	}
}

func TestAReadersLockDoesNotStopTheLog(t *testing.T) {
	name := t.TempDir() + "/log"
	if err := open(t, name).setLock(unix.F_RDLCK); err != nil {
		t.Fatal(err)
	}
	err := open(t, name).Append(Line{})
	if text, _ := os.ReadFile(name); err != nil || !json.Valid(text) {
		t.Errorf("got %q, %v", text, err)
	}
}
