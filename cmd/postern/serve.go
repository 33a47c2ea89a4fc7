package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/server"
	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/internal/text/printable"
)

const maxPrepared = 256

func serveCommand() *cobra.Command {
	var config server.Config
	cmd := &cobra.Command{
		Use: "serve --socket PATH", Short: "Take calls as HTTP and JSON on a Unix socket", Args: takes(),
		Long: `Take calls as HTTP and JSON on a Unix socket, from this user only.

SIGTERM or SIGINT lets the calls in progress finish, and a second one stops them.`,
		Example: `  postern serve --socket "$XDG_RUNTIME_DIR/postern.sock" --ceiling ceiling.yaml`,
	}
	flags := cmd.Flags()
	flags.Var(once{&config.Socket, "PATH"}, "socket", "listen there (default: the socket that systemd passes)")
	flags.StringArrayVar(&config.Ceilings, "ceiling", nil, "a `FILE` that every policy must fit inside; repeatable")
	flags.Var(once{&config.Store, "FILE|URL"}, "store", "the store of installations (default: $POSTERN_STORE, or your own)")
	flags.IntVar(&config.MaxCalls, "max-calls", 0, "refuse more than `N` runs at once (default 64, or what the limit on open files allows)")
	flags.IntVar(&config.Prepare, "prepare", 4, "keep `N` sandboxes ready, each for one call")
	return command(cmd, func(_ []string, asJSON bool) (err error) {
		if flags.Changed("max-calls") && config.MaxCalls < 1 {
			return service.Usagef("--max-calls takes a number from 1 up")
		}
		if config.Prepare < 0 || config.Prepare > maxPrepared {
			return service.Usagef("--prepare takes a number from 0 to %d", maxPrepared)
		}
		if config.Caller, err = account.CurrentCaller(); err != nil {
			return err
		}
		return serve(config, asJSON)
	})
}

func serve(config server.Config, asJSON bool) error {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, unix.SIGTERM, unix.SIGINT)
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE) // a closed stderr must not end the calls
	s, err := server.Listen(config)
	if err != nil {
		return err
	}
	if asJSON {
		_ = printJSON(map[string]any{"socket": s.Socket(), "maxCalls": s.MaxCalls()}) // it serves even if nobody reads this
	} else {
		fmt.Fprintf(os.Stderr, "postern: listening on %s, for %d calls at once\n", printable.Word(s.Socket()), s.MaxCalls())
	}
	ctx, stopRuns := context.WithCancel(context.Background())
	defer stopRuns()
	drain := make(chan struct{})
	go func() {
		<-signals
		close(drain)
		<-signals
		stopRuns()
	}()
	return s.Serve(ctx, drain)
}
