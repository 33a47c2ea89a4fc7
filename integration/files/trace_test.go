//go:build integration

package files

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

type tracedFiles struct {
	Denied []struct {
		Path, Access string
		Count        int
	}
	Omitted int
}

func traceScript(h *harness.Host, flags, script string) (tracedFiles, harness.Outcome) {
	h.Helper()
	out := h.Exec(harness.RunArgv("--json --trace-files "+flags, []string{"sh", "-c", script})...)
	files := harness.Decode[struct{ Files tracedFiles }](out).Files
	out.Expect(files.Denied != nil, "files.denied")
	return files, out
}

func TestTraceFindsWhatWasWithheld(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		for _, name := range strings.Fields("away/read away/stat away/target away/sh away/ld away/sub/x ro/file ro/gone ro/old w/hidden w/plain data/key") {
			h.Write(name, "text")
		}
		h.Must(os.Chmod(h.Write("w/script", "#!"+h.Path("away/sh")+" -e\n"), 0o755))
		h.Write("w/main.c", "int main(void) { return 0; }")
		h.Must(os.Symlink("../away/target", h.Path("w/link")))
		user := h.User
		h.User = nil
		h.Exec("sh", "-ec", "gcc -o w/elf -Wl,--dynamic-linker=$PWD/away/ld w/main.c; chown -R --reference . .").Exits(0)
		h.User = user

		files, out := traceScript(h, "-w w -r ro --hide w/hidden --mount data:/data --hide data/key -C w", `
			cat ../away/read ../away/read ../away/absent link hidden plain /data/key; test -e ../away/stat; (cd ../away/sub)
			./script; ./elf; true > ../away/new; true >> ../ro/file; mkdir ../ro/dir; unlink ../ro/gone; mv ../ro/old ../ro/renamed
			echo > new; echo > /tmp/own; echo > /dev/null; mkdir -p ../ro; cat ../ro/absent`)
		var got []string
		for _, d := range files.Denied {
			if name, ours := strings.CutPrefix(d.Path, h.Dir+"/"); ours {
				got = append(got, d.Access+" "+name)
			}
			out.Expect(d.Path != h.Path("away/read") || d.Count == 2, "two reads, got %+v", d)
			out.Expect(d.Access == "read" || strings.HasPrefix(d.Path, h.Dir), "no other write, got %+v", d)
		}
		want := []string{
			"read away/ld", "write away/new", "read away/read", "read away/sh", "read away/stat", "read away/sub", "read away/target",
			"read data/key", "write ro/dir", "write ro/file", "write ro/gone", "write ro/old", "write ro/renamed", "read w/hidden",
		}
		out.Expect(slices.Equal(got, want), "%q, got %q", want, got)
		out.Expect(!h.Exists("away/new") && h.Exists("ro/gone") && h.Exists("w/new"), "the same access as without the flag")
	})
}

func TestTraceTellsOnlyWhatTheCallerCanSee(t *testing.T) {
	h := harness.New(t)
	h.Env = append(h.Env, "TOKEN=very-secret-word")
	closed, named := h.Write("closed/file", "x"), h.Write("very-secret-word", "x")
	h.Must(os.Chmod(h.Path("closed"), 0o700))
	_, out := traceScript(h, "", "cat "+closed+" 2>/dev/null")
	out.Says(closed)
	h.UnderSudo()
	_, out = traceScript(h, "--secret TOKEN", "cat "+closed+" "+named+" 2>/dev/null")
	out.Says(h.Dir).Expect(!strings.Contains(out.Out, closed) && !strings.Contains(out.Out, named), "neither path")
}

func TestTraceIsBoundedAndKeepsRefusals(t *testing.T) {
	h := harness.New(t)
	for n := range 1100 {
		h.Write(fmt.Sprint("many/", n), "")
	}
	files, out := traceScript(h, "", "for n in $(seq 0 1099); do test -e "+h.Path("many")+"/$n; done")
	out.Expect(len(files.Denied) == 1000 && files.Omitted >= 100, "1,000 entries and the rest counted, got %d omitted", files.Omitted)
	h.Python("--trace-files -w .", `os.open("created", os.O_CREAT | os.O_WRONLY, 0o6755)`).Fails().Says("PermissionError")
	h.Run("--trace-files", "unshare", "-U", "true").Fails()
}

func TestAChildsExitDoesNotInterruptATracedCall(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		h.Sh("--trace-files", `for i in $(seq 100); do true & for j in 1 2 3 4 5 6; do test -e /usr/bin/env || echo missing; done; done; wait`).
			Prints("")
	})
}
