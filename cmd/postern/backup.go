package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/service"
)

// wholeStoreCommand is `postern store`.
func wholeStoreCommand(svc *service.Service) *cobra.Command {
	backup := &cobra.Command{
		Use: "backup FILE", Short: "Write the whole store to a new SQLite file", Args: takes("FILE"),
		Example: "  postern store backup monday.db --as-operator",
	}
	var target string
	copyTo := &cobra.Command{
		Use: "copy --to STORE", Short: "Copy the whole store into an empty one", Args: takes(),
		Example: "  postern store copy --to postgres://postern@db.example/postern --as-operator",
	}
	copyTo.Flags().Var(once{&target, "STORE"}, "to", "a new file, or the URL of an empty PostgreSQL database")
	return parent("store", "Back up, copy and prune the store, as the operator",
		storeCommand(svc, backup, showCopied, func(store service.Store, args []string) (service.Copied, error) {
			return store.Backup(backup.Context(), args[0])
		}),
		storeCommand(svc, copyTo, showCopied, func(store service.Store, _ []string) (service.Copied, error) {
			return store.CopyTo(copyTo.Context(), target)
		}),
		pruneCommand(svc),
	)
}

func showCopied(copied service.Copied) error {
	var counts []string
	for _, table := range slices.Sorted(maps.Keys(copied.Rows)) {
		counts = append(counts, fmt.Sprint(table, " ", copied.Rows[table]))
	}
	return printFields("Copied to", copied.To, "Rows", strings.Join(counts, ", "))
}
