package container

// stage.c has to run before the Go runtime does.

import "C"

import (
	"encoding/json"
	"fmt"
	"io"
	"os"

	"github.com/opencontainers/runc/libcontainer"
	_ "github.com/opencontainers/runc/libcontainer/nsenter" // enters the namespaces, before Go starts

	"github.com/postern/postern/internal/sandbox/pid1"
	"github.com/postern/postern/internal/sandbox/rootfs"
	"github.com/postern/postern/internal/sys/timeline"
)

// stageWork is the job of the stage, the process that libcontainer starts in the
// new namespaces. It arrives as the stage's stdin, followed by the contents of
// the root's files. Failures go to its stderr.
type stageWork struct {
	Root rootfs.Spec
	// WaitForMapping has the stage wait while the runner idmaps the trees.
	WaitForMapping bool
	// BootRoot has it put the boot root around the sandbox's.
	BootRoot bool
	Terminal bool
	// Program, if not 0, is the descriptor through which PID 1 is executed.
	Program int
}

// init returns at once, unless this process is a stage. Then it builds the root,
// and lets libcontainer pivot into that, drop privileges and execute PID 1. Not
// waiting for main spares the stage the initialisation of the remaining packages.
func init() {
	if len(os.Args) != 2 || os.Args[1] != "init" || os.Getenv("_LIBCONTAINER_INITPIPE") == "" {
		return
	}
	timeline.Mark("stage: build the root")
	go pid1.ExitWithRunner()
	if err := buildRoot(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(125)
	}
	timeline.Mark("stage: libcontainer enters it and drops privileges")
	libcontainer.Init()
}

func buildRoot() error {
	var work stageWork
	decoder := json.NewDecoder(os.Stdin)
	if err := decoder.Decode(&work); err != nil {
		return fmt.Errorf("read the layout: %w", err)
	}
	rest := io.MultiReader(decoder.Buffered(), os.Stdin)
	for _, data := range work.Root.Contents() {
		if _, err := io.ReadFull(rest, data); err != nil {
			return fmt.Errorf("read the layout's files: %w", err)
		}
	}
	if work.WaitForMapping {
		if err := pid1.SendUserNamespace(); err != nil {
			return err
		}
	}
	if work.Program != 0 {
		if err := protectProgram(work.Program); err != nil {
			return err
		}
	}
	built, err := rootfs.Build(work.Root)
	if err != nil {
		return err
	}
	if work.BootRoot {
		if err := mountBootRoot(work.Root.Dir); err != nil {
			return fmt.Errorf("mount the root in which PID 1 starts: %w", err)
		}
	}
	if err := mountKernelFolders(work.Root.Dir, work.Terminal); err != nil {
		return err
	}
	return pid1.SendFiles(built...)
}
