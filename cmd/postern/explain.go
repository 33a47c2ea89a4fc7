package main

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/authoring/advice"
	"github.com/postern/postern/internal/authoring/explain"
	"github.com/postern/postern/internal/authority"
	"github.com/postern/postern/internal/network/boundary"
)

type explainFlags struct {
	policyFlags
	storeFlags
	installation, binary, resolvesTo string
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
	cmd.Flags().Var(once{&flags.installation, "ID"}, "installation", "ask about this installation's policy")
	flags.addStore(cmd.Flags())
	return command(cmd, flags.explain)
}

func (f *explainFlags) explain(args []string, asJSON bool) error {
	question, err := f.question(args[0])
	if err != nil {
		return err
	}
	admitted, err := f.subject(asJSON)
	if err != nil {
		return err
	}
	answer := question.Ask(admitted.policy.Network)
	if asJSON {
		err = printJSON(answer)
	} else {
		_, err = fmt.Print(answer.Text(advice.Terms{Ceilings: admitted.input.Ceilings, Own: isOwnAddress, Installation: f.installation != ""}))
	}
	if err == nil && !answer.Allowed {
		return exitNo
	}
	return err
}

// subject returns the policy to ask. If there is none the status is not 1, which
// would read as "denied".
func (f *explainFlags) subject(asJSON bool) (admission, error) {
	if f.installation == "" {
		if f.store != "" || f.actor != "" {
			return admission{}, usagef("--store and --actor are for an --installation")
		}
		return f.preview(asJSON, exitFailure)
	}
	if f.file != "" || len(f.ceilings)+len(f.flags) > 0 {
		return admission{}, usagef("an installation has a policy of its own: leave the policy flags out")
	}
	view, err := f.open().Installation(f.installation)
	if refused, ok := errors.AsType[authority.Refusal](err); ok {
		err = refused[0]
	} else if err == nil && view.Policy == nil {
		err = view.Errors[0]
	}
	return admission{policy: view.Policy}, err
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
