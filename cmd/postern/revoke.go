package main

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/service"
)

func revokeCommand(svc *service.Service) *cobra.Command {
	cmd := &cobra.Command{
		Use: "revoke REF --as-operator", Short: "Withdraw a package's review, and restrict its installations", Args: takes("REF"),
	}
	show := func(r service.RevokedPackage) error {
		return errors.Join(printFields("Revoked", r.Ref, "Restricted", strings.Join(r.Restricted, " ")), showLiveRuns(r.LiveRuns))
	}
	return storeCommand(svc, cmd, show, func(store service.Store, args []string) (service.RevokedPackage, error) {
		return store.RevokePackage(args[0])
	})
}
