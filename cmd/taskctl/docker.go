package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const nothingToRemove = "a task that has ended needs no removal: its ID can be used again at once, " +
	"and the node removes its files after gc-delay, or sooner if the disk is short"

// dockerCommands are hidden. Each has the name of a command of Docker's, and only says what to do instead.
func dockerCommands() (commands []*cobra.Command) {
	for name, instead := range map[string]string{
		"rm":    nothingToRemove + "; `taskctl kill` ends a live task",
		"prune": nothingToRemove + "; `taskctl rmi` and `taskctl volume rm` remove images and volumes",
		"port":  "`taskctl describe` shows a task's published ports",
		"start": "`taskctl restart` launches a task that has ended",
	} {
		commands = append(commands, &cobra.Command{
			Use:                name,
			Hidden:             true,
			DisableFlagParsing: true,
			RunE:               func(*cobra.Command, []string) error { return fmt.Errorf("there is no command %q; %s", name, instead) },
		})
	}
	return commands
}

// explainFlagError adds the remedy to an error in a command's flags.
func explainFlagError(command *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && command.Name() == "run" && unknown.GetSpecifiedName() == "rm" {
		return fmt.Errorf("%w; leave it out, since %s", err, nothingToRemove)
	}
	return fmt.Errorf("%w; see '%s --help'", err, command.CommandPath())
}
