package runner

// stage.c has to run before the Go runtime does.

import "C"

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/opencontainers/runc/libcontainer"
	_ "github.com/opencontainers/runc/libcontainer/nsenter" // enters the namespaces, before Go starts

	"github.com/postern/postern/internal/sandbox/pid1"
	"github.com/postern/postern/internal/sandbox/rootfs"
	"github.com/postern/postern/internal/sys/timeline"
)

// stage is the work of the process that libcontainer starts in the new
// namespaces. It arrives as that process's stdin; failures go to its stderr.
type stage struct {
	Root rootfs.Spec
	// Lend has it wait while the runner remaps the trees into its user namespace.
	Lend bool
}

func isStage() bool {
	return len(os.Args) == 2 && os.Args[1] == "init" && os.Getenv("_LIBCONTAINER_INITPIPE") != ""
}

// runStage builds the root, then lets libcontainer move into it, drop
// privileges and execute PID 1.
func runStage() {
	timeline.Mark("stage: build the root")
	go pid1.ExitWithRunner()
	if err := buildRoot(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(exitFailure)
	}
	timeline.Mark("stage: libcontainer enters it and drops privileges")
	libcontainer.Init()
}

func buildRoot() error {
	var work stage
	if err := json.NewDecoder(os.Stdin).Decode(&work); err != nil {
		return fmt.Errorf("read the layout: %w", err)
	}
	if work.Lend {
		if err := pid1.LendUserNamespace(); err != nil {
			return err
		}
	}
	return rootfs.Build(work.Root)
}
