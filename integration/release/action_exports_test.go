//go:build integration

// These tests cover what a script passes on through $GITHUB_OUTPUT, $GITHUB_ENV and $GITHUB_STEP_SUMMARY.

package release

import (
	"encoding/json"
	"maps"
	"os"
	"strings"
	"testing"
)

// take reads a command file as the runner does, and empties it for the next step.
func (j job) take(file string) map[string]string {
	values := map[string]string{}
	for text := j.Read(j.commandFile(file)); text != ""; {
		var line string
		line, text, _ = strings.Cut(text, "\n")
		if name, delimiter, isBlock := strings.Cut(line, "<<"); isBlock && !strings.Contains(name, "=") {
			values[name], text, _ = strings.Cut(text, "\n"+delimiter+"\n")
		} else {
			name, value, _ := strings.Cut(line, "=")
			values[name] = value
		}
	}
	j.Must(os.Truncate(j.commandFile(file), 0))
	return values
}

func (j job) expectExports(outputs, variables map[string]string) {
	j.Helper()
	var got map[string]string
	set := j.take("output")
	j.Must(json.Unmarshal([]byte(set["values"]), &got))
	if !maps.Equal(got, outputs) || set["binary"] == "planted" {
		j.Errorf("the outputs are %q, want the values %q", set, outputs)
	}
	if got := j.take("env"); !maps.Equal(got, variables) {
		j.Errorf("the variables are %q, want %q", got, variables)
	}
}

func TestActionSetsWhatAStepDeclares(t *testing.T) {
	for _, sudo := range []string{"true", "false"} {
		t.Run("sudo="+sudo, func(t *testing.T) {
			j := newJob(t)
			j.Env = []string{"XDG_RUNTIME_DIR=" + j.temp}
			j.do(inputs{"sudo": sudo, "outputs": "cache-key\nbinary\nunset", "variables": "NOTES\nEMPTY", "run": `
				printf '%s\n' cache-key=old '' 'cache-key=a=b<<é' binary=planted result=planted >>"$GITHUB_OUTPUT"
				printf '%s\n' 'NOTES<<A=B' one EOF BASH_ENV=x '' A=B EMPTY= BASH_ENV=y $'\r::error::z=' >>"$GITHUB_ENV"
				echo '**12 passed** ![a](https://web.example/a) <IMG src=b> <!--' >>"$GITHUB_STEP_SUMMARY"
				exit 3`}).Exits(3).
				Says("the input outputs does not name them: 'result'", `variables does not name them: 'BASH_ENV', '\r::error::z'`)
			j.expectExports(map[string]string{"cache-key": "a=b<<é", "binary": "planted"},
				map[string]string{"NOTES": "one\nEOF\nBASH_ENV=x\n", "EMPTY": ""})
			j.summary().Says("Allowed: nothing.\n\n### Written by the script\n\n**12 passed** !\u200b[a]", "<\u200bIMG")
		})
	}
}

func TestActionSetsOutputsWhenRootRunsTheJob(t *testing.T) {
	j := newJob(t)
	j.Write("other.yaml", "user: nobody\n")
	for _, policy := range []string{"", "other.yaml"} {
		j.Exec(j.step(inputs{"sudo": "false", "policy": policy, "outputs": "a", "run": `echo a=1 >>"$GITHUB_OUTPUT"`})...).Exits(0)
		j.expectExports(map[string]string{"a": "1"}, nil)
	}
}

func TestActionRefusesVariablesThatRunCode(t *testing.T) {
	j := newJob(t)
	const names = "PATH BASH_ENV LD_PRELOAD NODE_OPTIONS PYTHONPATH GIT_SSH_COMMAND GOFLAGS JAVA_TOOL_OPTIONS HOME " +
		"npm_config_script_shell https_proxy RUNNER_TEMP POSTERN_INPUT_RUN CC"
	for name := range strings.FieldsSeq(names) {
		j.do(inputs{"variables": "VERSION\n" + name, "run": "true"}).Exits(125).Says("cannot have " + name)
	}
	j.do(inputs{"variables": "CI_*", "run": "true"}).Exits(125).Says("one name a line")
	j.do(inputs{"variables": "VERSION\nIMAGE_TAG\nARTIFACT_PATH\nGOAL", "run": "true"}).Exits(0)
}

func TestActionMasksWhatAStepPassesOn(t *testing.T) {
	j := newJob(t)
	j.Write("policy.yaml", "secrets: [FILED]\n")
	j.Env = []string{"TOKEN=tok-5f1c9a77e3", "FILED=first-line\nsecond-line"}
	out := j.do(inputs{"policy": "policy.yaml", "secrets": "TOKEN", "outputs": "a", "variables": "B", "run": `
		printf '%s\n' "a=$FILED" "$TOKEN=x" >>"$GITHUB_OUTPUT"; echo "B=$(printf %s "$TOKEN" | base64)" >>"$GITHUB_ENV"
		echo "$TOKEN" >>"$GITHUB_STEP_SUMMARY"`}).Exits(0).Says("the value of a has a secret in it", "'[masked:TOKEN]'")
	j.expectExports(map[string]string{"a": "[masked:FILED]"}, map[string]string{"B": "[masked:TOKEN]"})
	j.summary().Says("[masked:TOKEN]")
	j.Exec("grep", "-r", "tok-5f1c", j.temp).Exits(1)
	out.Expect(!strings.Contains(out.Out, "tok-5f1c"), "no token")
}

func TestActionRejectsBadCommandFiles(t *testing.T) {
	j := newJob(t)
	for script, reason := range map[string]string{
		`echo words`:               "line 2 is neither",
		`printf 'B<<END\nvalue\n'`: "no closing delimiter",
		`printf 'B=\0'`:            "NUL byte",
		`printf 'B=\377'`:          "can't decode",
		`truncate -s 1G $file`:     "larger than 64 KiB",
	} {
		run := `file=$GITHUB_ENV; echo a=kept >>"$GITHUB_OUTPUT"; { echo A=1; ` + script + `; } >>$file`
		j.do(inputs{"outputs": "a", "variables": "A\nB", "run": run}).Exits(125).Says("nothing is copied from $GITHUB_ENV", reason)
		j.expectExports(map[string]string{"a": "kept"}, nil)
	}

	// Even a step that can write RUNNER_TEMP cannot put a link or a FIFO in a file's place.
	j.unwrapped("echo A=private >~/private").Exits(0)
	j.do(inputs{"write": j.temp, "variables": "A", "run": `file=$GITHUB_ENV; mkfifo fifo
		if ln -sf ` + j.home + `/private $file || mv fifo $file || mv ${file%/*} aside; then exit 1; fi
		echo A=mine >>$file; chmod 0 $file`}).Exits(0)
	j.expectExports(nil, map[string]string{"A": "mine"})
}
