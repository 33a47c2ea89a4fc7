package harness

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

var served = flag.Bool("served", false, "send each call of Host.Run through a server, if a request can express it")

// runServed makes a call through a new server, which thus has the test's present user and variables.
func (h *Host) runServed(request Object) Result {
	h.Helper()
	s := h.Server("--prepare", "1")
	// A host on which nothing can be prepared starts the call cold.
	for deadline := time.Now().Add(time.Second); s.Metric("postern_prepared_sandboxes") == 0 && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
	r := s.Run(request)
	h.Must(s.Cmd.Process.Signal(syscall.SIGTERM))
	s.Wait().Exits(0)
	return r
}

// requestFor translates the flags of `postern run`. It returns nil if one has no exact field, as with a file's name.
func (h *Host) requestFor(flags string, argv []string) Object {
	environ := map[string]string{}
	for _, entry := range append(os.Environ(), h.Env...) {
		name, value, _ := strings.Cut(entry, "=")
		environ[name] = value
	}
	request := Object{"args": argv, "cwd": h.Dir, "environ": environ, "stdinBase64": []byte(h.Stdin)}
	for words := strings.Fields(flags); len(words) > 0; words = words[1:] {
		name := strings.TrimLeft(words[0], "-")
		if long, ok := map[string]string{"a": "allow", "r": "read", "w": "write", "e": "env", "C": "workdir", "max-output": "maxOutput"}[name]; ok {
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
		case "image", "rootfs", "workdir", "user", "timeout", "grace", "memory", "scratch", "maxOutput", "name", "installation":
			if len(words) < 2 || request[name] != nil {
				return nil
			}
			request[name] = words[1]
		default:
			return nil
		}
		words = words[1:]
	}
	if !filepath.IsAbs(h.Dir) || len(h.enter) > 0 {
		return nil
	}
	return request
}
