package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/authority"
	"github.com/postern/postern/internal/sys/account"
)

func packageCommand() *cobra.Command {
	add := &cobra.Command{
		Use: "add FILE", Short: "Register a package, which grants it nothing", Args: takes("FILE"),
		Example: "  postern package add package.yaml --reviewed",
	}
	reviewed := add.Flags().Bool("reviewed", false, "vouch for this very version; without it the package is a custom tool")
	table := tableOf("REF REVIEWED ELIGIBLE", func(p authority.Package) []any { return []any{p.Ref, p.Reviewed, p.Eligible} })
	return parent("package", "Register tools, immutably",
		storeCommand(add, showPackage, func(f *storeFlags, args []string) (authority.Package, error) {
			source, err := readSource(args[0])
			if err != nil {
				return authority.Package{}, err
			}
			f.read = append(f.read, source)
			invoker, err := account.Invoker()
			if err != nil {
				return authority.Package{}, err
			}
			return f.open().AddPackage(f.asker(), authority.ReadPackage(source, invoker), *reviewed)
		}),
		storeCommand(&cobra.Command{Use: "show REF", Short: "Show a package", Args: takes("REF")}, showPackage,
			func(f *storeFlags, args []string) (authority.Package, error) { return f.open().Package(args[0]) }),
		storeCommand(&cobra.Command{Use: "list", Short: "List the packages", Args: takes()}, table,
			func(f *storeFlags, _ []string) ([]authority.Package, error) { return f.open().Packages() }),
	)
}

func showPackage(p authority.Package) error {
	return printFields(
		"Ref", p.Ref, "Reviewed", fmt.Sprint(p.Reviewed), "Eligible", fmt.Sprint(p.Eligible), "Command", commandLine(p.Command),
		"Credentials", strings.Join(p.Auth, " "), "Settings", strings.Join(p.Settings, " "),
		"Input", compact(p.Input), "State", compact(p.State), "Policy", compact(p.Policy),
	)
}
