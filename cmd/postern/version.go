package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is set by the Makefile. `go install` leaves it to the module's.
var version string

func currentVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print postern's version", Args: takes()}
	return command(cmd, func(_ []string, asJSON bool) error {
		platform := runtime.GOOS + "/" + runtime.GOARCH
		if asJSON {
			return printJSON(map[string]string{"version": currentVersion(), "go": runtime.Version(), "platform": platform})
		}
		_, err := fmt.Printf("postern %s (%s, %s)\n", currentVersion(), runtime.Version(), platform)
		return err
	})
}
