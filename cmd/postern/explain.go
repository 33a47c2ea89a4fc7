package main

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/advice"
	"github.com/postern/postern/internal/boundary"
	"github.com/postern/postern/internal/explain"
)

type explainFlags struct {
	policyFlags
	binary, resolvesTo string
}

func explainCommand() *cobra.Command {
	flags := &explainFlags{}
	cmd := &cobra.Command{
		Use: "explain [flags] DEST", Short: "Say whether a policy allows a destination, and why", Args: takes("DEST"),
		Long: `Say whether a policy allows a destination, and which entry decides. No packet is
sent and no name is resolved. DEST is written as for --allow, with one host; it
is allowed if all its ports are.`,
		Example: `  postern explain --policy ci.yaml registry.npmjs.org:443
  postern explain --allow '*.corp.example' db.corp.example --resolves-to 10.0.0.5`,
	}
	flags.addNetwork(cmd.Flags())
	cmd.Flags().Var(once{&flags.binary, "PATH"}, "binary", "the program that connects")
	cmd.Flags().Var(once{&flags.resolvesTo, "ADDR"}, "resolves-to", "the name's address (default: a public one)")
	return command(cmd, flags.explain)
}

func (f *explainFlags) explain(args []string, asJSON bool) error {
	question, err := f.question(args[0])
	if err != nil {
		return err
	}
	// Status 1 would read as "denied".
	admitted, err := f.preview(asJSON, exitFailure)
	if err != nil {
		return err
	}
	answer := question.Ask(admitted.policy.Network)
	if asJSON {
		err = printJSON(answer)
	} else {
		_, err = fmt.Print(answer.Text(advice.Terms{Ceilings: admitted.input.Ceilings, Own: isOwnAddress}))
	}
	if err == nil && !answer.Allowed {
		return exitNo
	}
	return err
}

func (f *explainFlags) question(destination string) (explain.Question, error) {
	question, err := explain.Parse(destination)
	if err != nil {
		return question, usageError{err}
	}
	if f.resolvesTo != "" {
		if question.Addr.IsValid() {
			return question, usagef("--resolves-to is for a name, and %s is an address", destination)
		}
		if question.Addr, err = netip.ParseAddr(f.resolvesTo); err != nil {
			return question, usagef("--resolves-to: %q is not an address", f.resolvesTo)
		}
	}
	if f.binary != "" && !filepath.IsAbs(f.binary) {
		return question, usagef("--binary: %q is not an absolute path", f.binary)
	}
	question.Binary, question.SameProgram = f.binary, sameProgram
	question.Own, err = boundary.OwnAddresses()
	return question, err
}

func sameProgram(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return a == b || errA == nil && errB == nil && os.SameFile(first, second)
}
