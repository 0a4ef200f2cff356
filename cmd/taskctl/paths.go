package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"tasklet/cmd/internal/userpath"
)

// expandPaths is for the flags that every command has.
func (a *app) expandPaths() (err error) {
	if a.tlsDir, err = userpath.Expand(a.tlsDir, "."); err != nil {
		return fmt.Errorf("--tls-dir or TASKLET_TLS_DIR: %w", err)
	}
	// What follows any other scheme does not begin with a home folder, and so stays as it is.
	socket := strings.TrimPrefix(strings.TrimPrefix(a.endpoint, "unix://"), "unix:")
	expanded, err := userpath.Expand(socket, ".")
	if err != nil {
		return fmt.Errorf("--endpoint or TASKLET_ENDPOINT: %w", err)
	}
	a.endpoint = strings.TrimSuffix(a.endpoint, socket) + expanded
	return nil
}

// withPathArgument expands the one argument of a command.
func withPathArgument(command *cobra.Command) *cobra.Command {
	run := command.RunE
	command.RunE = func(command *cobra.Command, args []string) error {
		path, err := userpath.Expand(args[0], ".")
		if err != nil {
			return err
		}
		return run(command, []string{path})
	}
	return command
}
