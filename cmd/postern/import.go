package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/authoring/importer"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/policy"
)

func importCommand() *cobra.Command {
	formats := importer.Formats()
	var names []string
	for _, format := range formats {
		names = append(names, format.Name)
	}
	choices := strings.Join(names, ", ")
	cmd := &cobra.Command{
		Use:   "import --from FORMAT FILE",
		Short: "Translate another sandbox's settings into a policy",
		Long: `Print a policy that allows no more than FILE does. What postern cannot
enforce is left out, with a warning that says how to grant it knowingly.`,
		Example: "  postern import --from srt ~/.srt-settings.json --workdir . > policy.yaml",
		Args:    takes("FILE"),
	}
	from := cmd.Flags().String("from", "", "the file's `FORMAT`: "+choices)
	workdir := cmd.Flags().String("workdir", "", "the `PATH` of the source's workspace, where its relative paths start")
	return command(cmd, func(args []string, asJSON bool) error {
		i := slices.Index(names, strings.ToLower(*from))
		switch {
		case i < 0:
			return usageError{fmt.Errorf("--from must be one of %s", choices)}
		case *workdir != "" && !formats[i].HasPaths:
			return usageError{fmt.Errorf("--workdir would do nothing: %s has no paths", names[i])}
		}
		return importFile(formats[i], args[0], *workdir, asJSON)
	})
}

func importFile(format importer.Format, name, workdir string, asJSON bool) error {
	source, err := readSource(name)
	if err != nil {
		return err
	}
	invoker, err := account.Invoker()
	if err != nil {
		return err
	}
	options := importer.Options{Home: invoker.Home}
	options.Dir, _ = os.Getwd() // without one, relative paths are refused
	if workdir != "" {
		if options.Workdir, err = filepath.Abs(workdir); err != nil {
			return err
		}
	}
	var result importer.Result
	if err := invoker.Do(func() error { result = format.Import(source, options); return nil }); err != nil {
		return err
	}
	if asJSON {
		if err = printJSON(result); err == nil && !result.Valid {
			return exitNo
		}
		return err
	}
	if err := printReport(result.Report, []policy.Source{source}, false); err != nil {
		return err
	}
	_, err = os.Stdout.WriteString(result.Policy)
	return err
}
