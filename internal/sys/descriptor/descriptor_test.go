package descriptor

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestAFileThatEpollRefusesIsReported(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	regular, err := os.Create(filepath.Join(t.TempDir(), "regular"))
	if err != nil {
		t.Fatal(err)
	}
	defer CloseAll(reader, writer, regular)
	if err := CheckPolled(reader, writer); err != nil {
		t.Errorf("a pipe: %v", err)
	}
	if err := CheckPolled(reader, regular); !errors.Is(err, os.ErrNoDeadline) {
		t.Errorf("a regular file: %v", err)
	}
}
