package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/service"
)

func packageCommand(svc *service.Service) *cobra.Command {
	add := &cobra.Command{
		Use: "add FILE", Short: "Register a package, which grants it nothing", Args: takes("FILE"),
		Example: "  postern package add package.yaml --reviewed",
	}
	reviewed := add.Flags().Bool("reviewed", false, "vouch for this very version; without it the package is a custom tool")
	table := tableOf("REF REVIEWED ELIGIBLE", func(p service.Package) []any { return []any{p.Ref, p.Reviewed, p.Eligible} })
	return parent("package", "Register tools, immutably",
		storeCommand(svc, add, showPackage, func(store service.Store, args []string) (service.Package, error) {
			return store.AddPackage(args[0], *reviewed)
		}),
		storeCommand(svc, &cobra.Command{Use: "show REF", Short: "Show a package", Args: takes("REF")}, showPackage,
			func(store service.Store, args []string) (service.Package, error) { return store.Package(args[0]) }),
		revokeCommand(svc),
		storeCommand(svc, &cobra.Command{Use: "remove REF", Short: "Delete an unused package", Args: takes("REF")}, showPackage,
			func(store service.Store, args []string) (service.Package, error) { return store.RemovePackage(args[0]) }),
		storeCommand(svc, &cobra.Command{Use: "list", Short: "List the packages", Args: takes()}, table,
			func(store service.Store, _ []string) ([]service.Package, error) { return store.Packages() }),
	)
}

func showPackage(p service.Package) error {
	return printFields(
		"Ref", p.Ref, "Reviewed", fmt.Sprint(p.Reviewed), "Eligible", fmt.Sprint(p.Eligible), "Command", commandLine(p.Command),
		"Image", p.Image, "Credentials", strings.Join(p.Auth, " "), "Settings", strings.Join(p.Settings, " "),
		"Kept outside", compact(p.Outside), "Mounts", compact(p.Mounts),
		"Input", compact(p.Input), "State", compact(p.State), "Policy", compact(p.Policy),
	)
}
