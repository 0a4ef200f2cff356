// Command tasklet-mesos serves the Mesos v1 scheduler API in front of tasklet nodes. This package
// has its flags and wiring, and server/mesos has the rest. It reads its credentials, policy and
// certificates, and writes no file.
package main

import (
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"tasklet/cmd/internal/escape"
	"tasklet/cmd/internal/version"
)

func main() {
	var s settings
	command := &cobra.Command{
		Use:           "tasklet-mesos --listen ADDRESS (--credentials FILE | --no-auth) --node ENDPOINT [--node ENDPOINT]...",
		Short:         "Run Mesos frameworks on tasklet nodes. Stopping or killing the shim leaves their tasks running.",
		Version:       version.Version,
		Args:          cobra.NoArgs,
		SilenceUsage:  true,
		SilenceErrors: true,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			c, err := s.resolve()
			if err != nil {
				return err
			}
			slog.SetDefault(slog.New(slog.NewTextHandler(escape.Writer(os.Stderr), &slog.HandlerOptions{Level: c.logLevel})))
			c.flags = map[string]string{}
			command.Flags().VisitAll(func(flag *pflag.Flag) { c.flags[flag.Name] = flag.Value.String() })
			return serve(ctx, c)
		},
	}
	s.addFlags(command.Flags())
	if err := command.Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "tasklet-mesos:", err)
		os.Exit(1)
	}
}
