// Command demo shows real calls in the offline lab. Its first act has one destination allowed, one
// denied, and the ruleset of a live run. Its second is a coding agent's job. Start it with `make demo`.
package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/postern/postern/integration/internal/lab"
	"github.com/postern/postern/integration/internal/story"
)

func main() {
	lab.Main(func(l *lab.Lab) int {
		if err := demo(l); err != nil {
			fmt.Fprintln(os.Stderr, "demo:", err)
			return 1
		}
		return 0
	})
}

func demo(l *lab.Lab) error {
	work, err := os.MkdirTemp(l.Dir, "work-")
	if err != nil {
		return err
	}
	if err := errors.Join(os.Chdir(work), os.Setenv("PATH", filepath.Dir(l.Postern)+":"+os.Getenv("PATH"))); err != nil {
		return err
	}
	fmt.Println("# This is a pretend host on a pretend internet. No packet leaves your machine.")

	fmt.Println("\n#### Act 1: the boundary")
	if err := showBoundary(); err != nil {
		return err
	}
	fmt.Println("\n#### Act 2: a coding agent fixes a bug")
	return tellStory(l, work)
}

// tellStory calls postern as sudo does for an ordinary user, as root's own overlays need Linux 6.6.
func tellStory(l *lab.Lab, dir string) error {
	if err := os.Chown(dir, 4242, 4242); err != nil {
		return err
	}
	return story.Tell(l, dir, os.Stdout, func(line string) *exec.Cmd {
		cmd := exec.Command("sh", "-c", line)
		cmd.Env = append(os.Environ(), "SUDO_UID=4242", "SUDO_GID=4242", "SUDO_USER=someone")
		return cmd
	})
}

func showBoundary() error {
	if err := show("A granted destination works.",
		"postern run --allow git.example --write . -- git clone https://git.example/repo.git && cat repo/README").Run(); err != nil {
		return err
	}
	if err := show("The host can reach another site...", "curl -sS https://other.example").Run(); err != nil {
		return err
	}
	if show("...but under the same grant it is denied.",
		"postern run --allow git.example --read . -- curl -sS https://other.example").Run() == nil {
		return errors.New("an ungranted destination was reached")
	}
	return showRuleset()
}

func showRuleset() error {
	run := show("A run that tries "+lab.Other4+", reaches git.example, and then waits.",
		"postern run --name demo --allow git.example -- sh -c 'curl -s "+lab.Other4+"; curl -s https://git.example && cat'")
	run.Stdout = nil
	stdout, err := run.StdoutPipe()
	if err != nil {
		return err
	}
	stdin, err := run.StdinPipe()
	if err != nil {
		return err
	}
	if err := run.Start(); err != nil {
		return err
	}
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err == nil {
		fmt.Print(line)
		err = show("Its live ruleset, with the address that DNS gave for the granted name.",
			"ip netns exec postern-demo nft list ruleset").Run()
	}
	stdin.Close()
	return errors.Join(err, run.Wait())
}

// show prints a command line and returns that very line, ready to run.
func show(comment, line string) *exec.Cmd {
	fmt.Printf("\n# %s\n$ %s\n", comment, line)
	cmd := exec.Command("sh", "-c", line)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd
}
