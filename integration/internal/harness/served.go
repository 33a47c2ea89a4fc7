package harness

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"unicode/utf8"
)

var served = flag.Bool("served", false, "send each call of Host.Run through a server, if a request can express it")

// runServed makes a call through a new server, which thus has the test's present user and variables.
func (h *Host) runServed(request Object) Result {
	h.Helper()
	// The only call gets all of the descriptors, as it does with `postern run`.
	s := h.Server("--prepare", "1", "--max-calls", "1")
	h.Eventually(func() error {
		if s.Metric("postern_prepared_sandboxes") == 0 {
			return fmt.Errorf("no sandbox was prepared: %s", h.Read(s.Log))
		}
		return nil
	})
	r := s.Run(request)
	h.Logf("served call: %v prepared, %v cold", s.Metric("postern_prepared_starts_total"), s.Metric("postern_cold_starts_total"))
	h.Must(s.Cmd.Process.Signal(syscall.SIGTERM))
	s.Wait().Exits(0)
	return r
}

// requestFor translates the flags of `postern run`. It returns nil if one has no exact field, as with --result.
func (h *Host) requestFor(flags string, argv []string) Object {
	environ := map[string]string{}
	for _, entry := range append(os.Environ(), h.Env...) {
		name, value, _ := strings.Cut(entry, "=")
		environ[name] = value
	}
	request := Object{"args": argv, "cwd": h.Dir, "environ": environ, "stdinBase64": []byte(h.Stdin)}
	for words := strings.Fields(flags); len(words) > 0; words = words[1:] {
		name := strings.TrimLeft(words[0], "-")
		if long, ok := map[string]string{"a": "allow", "r": "read", "w": "write", "e": "env", "p": "policy", "C": "workdir", "max-output": "maxOutput"}[name]; ok {
			name = long
		}
		switch name {
		case "unrestricted", "learn":
			request[name] = true
			continue
		case "allow", "deny", "read", "write", "overlay", "mount", "hide", "with", "env", "secret", "permit":
			if len(words) < 2 {
				return nil
			}
			earlier, _ := request[name].([]string)
			request[name] = append(earlier, words[1])
		case "image", "rootfs", "workdir", "user", "timeout", "grace", "memory", "scratch", "maxOutput", "name", "installation", "policy":
			if len(words) < 2 || request[name] != nil {
				return nil
			}
			request[name] = words[1]
		default:
			return nil
		}
		words = words[1:]
	}
	if name, ok := request["policy"].(string); ok {
		// A policy's relative paths start at its file's folder, and in a request at cwd.
		text, err := os.ReadFile(h.Path(name))
		if err != nil || filepath.Dir(h.Path(name)) != h.Dir {
			return nil
		}
		request["policy"] = string(text)
	}
	// JSON carries only UTF-8.
	if !filepath.IsAbs(h.Dir) || len(h.enter) > 0 || !utf8.ValidString(fmt.Sprint(flags, argv, h.Dir, h.Env, request["policy"])) {
		return nil
	}
	return request
}
