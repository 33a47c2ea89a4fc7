// Man writes a manual page for each of postern's commands.
//
//	man BINARY FOLDER
//
// It reads the binary's own help, so the pages have the same groups of flags,
// and the binary needs no code for them.
package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: man BINARY FOLDER")
	}
	m := manual{binary: os.Args[1], folder: os.Args[2]}
	if err := m.write(nil, "Run one command behind an nftables boundary"); err != nil {
		log.Fatal(err)
	}
}

type manual struct{ binary, folder string }

// write makes the page of one command, and of all those below it.
func (m manual) write(path []string, summary string) error {
	help, err := exec.Command(m.binary, slices.Concat(path, []string{"--help"})...).Output()
	if err != nil {
		return fmt.Errorf("get the help of %q: %w", path, err)
	}
	p := parse(path, summary, string(help))
	if err := os.WriteFile(filepath.Join(m.folder, pageName(path)+".1"), []byte(p.roff()), 0o644); err != nil {
		return err
	}
	for _, command := range p.commands() {
		if err := m.write(slices.Concat(path, []string{command.term}), command.text); err != nil {
			return err
		}
	}
	return nil
}

func pageName(path []string) string {
	return strings.Join(append([]string{"postern"}, path...), "-")
}
