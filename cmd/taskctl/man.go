package main

import (
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"tasklet/api/client"
	"tasklet/cmd/internal/version"
)

// manCommand is for packaging. SOURCE_DATE_EPOCH sets the pages' date.
func manCommand() *cobra.Command {
	return &cobra.Command{
		Use: "man DIR", Short: "Write a man page for each command", Hidden: true, Args: argCount(1, 1),
		RunE: func(command *cobra.Command, args []string) error {
			if err := os.MkdirAll(args[0], 0o755); err != nil {
				return err
			}
			root := command.Root()
			root.DisableAutoGenTag = true
			// Not the builder's environment.
			root.Flag("endpoint").DefValue = client.DefaultEndpoint
			root.Flag("tls-dir").DefValue = ""
			return doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "tasklet " + version.Version, Manual: "tasklet"}, args[0])
		},
	}
}
