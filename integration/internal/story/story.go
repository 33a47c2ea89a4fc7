// Package story is a coding agent's whole job, from the clone to the push, with what the agent is refused.
// The demo shows it, and the tests run it with each kind of caller and each way to install postern.
package story

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/postern/postern/integration/internal/lab"
)

// Tell runs the story in dir, prints it to out, and returns the first thing that went otherwise.
// shell makes the command for a line, with postern in its PATH. dir belongs to the user who calls postern.
func Tell(l *lab.Lab, dir string, out io.Writer, shell func(line string) *exec.Cmd) error {
	sites, err := OpenSites(l, Token)
	if err != nil {
		return err
	}
	defer sites.Close()
	t := telling{dir: dir, shell: shell}
	if err := t.prepare(); err != nil {
		return err
	}
	for _, s := range steps {
		if err := t.run(s, out); err != nil {
			return err
		}
	}
	if err := errors.Join(t.checkLog(), expectState(sites, Broken, 0)); err != nil {
		return err
	}
	if err := t.run(control, io.Discard); err != nil {
		return err
	}
	return expectState(sites, Fixed, 1)
}

type telling struct {
	dir   string
	shell func(line string) *exec.Cmd
}

func (t telling) work() string { return t.dir + "/app" }
func (t telling) log() string  { return t.dir + "/runs.jsonl" }

func (t telling) prepare() error {
	info, err := os.Stat(t.dir)
	if err != nil {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	return errors.Join(os.WriteFile(t.dir+"/agent.yaml", []byte(policy), 0o644),
		os.Mkdir(t.work(), 0o755), os.Chown(t.work(), int(owner.Uid), int(owner.Gid)))
}

func (t telling) run(s step, out io.Writer) error {
	fmt.Fprintf(out, "\n# %s\n$ %s\n", s.comment, s.line)
	var output strings.Builder
	cmd := t.shell(s.line)
	cmd.Dir, cmd.Env = t.work(), append(cmd.Environ(), "GH_TOKEN="+Token, "POSTERN_LOG="+t.log())
	cmd.Stdout = io.MultiWriter(out, &output)
	cmd.Stderr = cmd.Stdout
	if err := cmd.Run(); cmd.ProcessState == nil {
		return err
	}
	status, text := cmd.ProcessState.ExitCode(), output.String()
	want := func(what string) error {
		return fmt.Errorf("%s: want %s, got status %d and:\n%s", s.line, what, status, text)
	}
	switch {
	case !s.refused && status != 0:
		return want("success")
	case s.refused && (status <= 0 || status >= 123 && status <= 127):
		return want("the command to start and fail")
	case strings.Contains(text, Token):
		return want("no token")
	}
	for _, part := range s.says {
		if !strings.Contains(text, part) {
			return want(fmt.Sprintf("%q", part))
		}
	}
	return nil
}

// checkLog checks that each call has its line, that just the refused ones have a denial, and that none printed the token.
func (t telling) checkLog() error {
	data, err := os.ReadFile(t.log())
	if err != nil {
		return err
	}
	calls := slices.DeleteFunc(slices.Clone(steps), func(s step) bool { return !strings.HasPrefix(s.line, call) })
	lines := slices.Collect(strings.Lines(string(data)))
	if len(lines) != len(calls) || strings.Contains(string(data), Token) {
		return fmt.Errorf("want %d lines and no token in the log, got:\n%s", len(calls), data)
	}
	for i, line := range lines {
		var record struct {
			SecretsSeen []string
			Network     struct{ Denied []json.RawMessage }
		}
		if err := json.Unmarshal([]byte(line), &record); err != nil {
			return err
		}
		if denied := len(record.Network.Denied) > 0; denied != calls[i].refused || len(record.SecretsSeen) > 0 {
			return fmt.Errorf("%s: the log has the wrong denials, or a secret was seen: %s", calls[i].line, line)
		}
	}
	return nil
}

func expectState(sites *Sites, onMain string, uploads int) error {
	got, err := sites.State()
	want := State{Branches: map[string]string{"main": onMain, "agent/typo": Fixed}, Uploads: uploads}
	if err == nil && (!maps.Equal(got.Branches, want.Branches) || got.Uploads != want.Uploads) {
		return fmt.Errorf("want the sites to have %+v, got %+v", want, got)
	}
	return err
}
