package harness

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/postern/postern/integration/internal/story"
)

// TellStory runs the [story] in the current folder, with this binary as postern.
func (h *Host) TellStory(binary string) {
	h.Helper()
	h.Must(story.Tell(Lab, h.Dir, io.Discard, func(line string) *exec.Cmd {
		cmd := h.Command("sh", "-c", line)
		cmd.Env = append(cmd.Env, "PATH="+filepath.Dir(binary)+":"+os.Getenv("PATH"))
		return cmd
	}))
}
