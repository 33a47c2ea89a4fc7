package source

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"oras.land/oras-go/v2/registry/remote/auth"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/internal/text/printable"
)

const maxHelperOutput = 1 << 20

// askHelper gets a credential from docker-credential-NAME. No error repeats what the helper printed.
func askHelper(ctx context.Context, options Options, name, server string) (auth.Credential, error) {
	name = "docker-credential-" + name
	program := findProgram(options.Caller, name)
	if program == "" {
		return auth.EmptyCredential, problem(code.ImageUnavailable, "install it, or remove it from config.json; note that sudo replaces PATH",
			"the credential helper %s is not in PATH", short(name))
	}
	ctx, cancel := context.WithTimeout(ctx, options.patience)
	defer cancel()
	var output boundedBuffer
	cmd := commandAs(ctx, options.Caller, program, "get")
	cmd.Stdin, cmd.Stdout, cmd.WaitDelay = strings.NewReader(server), &output, options.patience/30
	runtime.LockOSThread() // Pdeathsig is sent when the thread that started the process ends
	err := cmd.Run()
	runtime.UnlockOSThread()

	var answer struct{ Username, Secret string }
	var failure string
	switch {
	case bytes.HasPrefix(output.data, []byte("credentials not found")):
		return auth.EmptyCredential, nil
	case ctx.Err() != nil:
		failure = fmt.Sprintf("did not answer within %v", options.patience)
	case err != nil && !errors.Is(err, exec.ErrWaitDelay): // an agent that it started may keep its output open
		failure = fmt.Sprintf("failed: %v", err)
	case json.Unmarshal(output.data, &answer) != nil:
		failure = "did not answer in JSON"
	case answer.Username == "<token>":
		return auth.Credential{RefreshToken: answer.Secret}, nil
	default:
		return auth.Credential{Username: answer.Username, Password: answer.Secret}, nil
	}
	return auth.EmptyCredential, problem(code.ImageUnavailable, fmt.Sprintf("to see why: echo %s | %s get", printable.Word(server), printable.Word(name)),
		"the credential helper %s %s", name, failure)
}

// findProgram searches the absolute folders of the caller's PATH, and returns "" if name is not there.
func findProgram(caller account.Caller, name string) (program string) {
	path, _ := caller.LookupEnv("PATH")
	_ = caller.Do(func() error { // a failure finds nothing
		for _, folder := range filepath.SplitList(path) {
			if !filepath.IsAbs(folder) || strings.Contains(name, "/") {
				continue
			}
			if info, err := os.Stat(folder + "/" + name); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
				program = folder + "/" + name
				break
			}
		}
		return nil
	})
	return program
}

// commandAs returns a command that runs as the caller, and that is killed with its children when ctx ends.
func commandAs(ctx context.Context, caller account.Caller, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = "/"
	cmd.Env = slices.Concat(caller.Environ, []string{"HOME=" + caller.Home})
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if caller.UID != os.Geteuid() {
		user := &syscall.Credential{Uid: uint32(caller.UID), Gid: uint32(caller.GID)}
		for _, group := range caller.Groups {
			user.Groups = append(user.Groups, uint32(group))
		}
		cmd.SysProcAttr.Credential = user
		cmd.Env = append(cmd.Env, "USER="+caller.Name, "LOGNAME="+caller.Name)
	}
	return cmd
}

type boundedBuffer struct{ data []byte }

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if len(b.data)+len(p) > maxHelperOutput {
		return 0, errPastLimit
	}
	b.data = append(b.data, p...)
	return len(p), nil
}
