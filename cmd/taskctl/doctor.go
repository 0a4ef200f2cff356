package main

import (
	"os"
	"slices"

	"github.com/spf13/cobra"

	"tasklet/cmd/taskctl/internal/doctor"
	"tasklet/cmd/taskctl/internal/text"
	"tasklet/runtime/hostreport"
)

func (a *app) doctorCommand() *cobra.Command {
	var config string
	command := &cobra.Command{
		Use:   "doctor [--config FILE] [-- TASKLETD_FLAG...]",
		Short: "Check the daemon and the host, and say what to do about each fault",
		Long: "Check the daemon and the host, and say what to do about each fault. It exits 1 if a check fails.\n" +
			"A daemon that answers is asked for its settings, and its configuration file is read again.\nFor a daemon that is down, give any flags that it has after --.",
		Example: "  taskctl doctor\n  taskctl doctor -- --run-dir /srv/run --data-dir /srv/data",
		RunE: func(command *cobra.Command, flags []string) error {
			if command.Flags().Changed("config") {
				flags = append([]string{"--config=" + config}, flags...)
			}
			findings := doctor.Run(command.Context(), doctor.Options{
				Endpoint: a.endpoint, EndpointGiven: command.Flags().Changed("endpoint") || os.Getenv("TASKLET_ENDPOINT") != "",
				TLSDir: a.tlsDir, Flags: flags, Explain: explain,
			})
			var rows [][]string
			for _, f := range findings {
				rows = append(rows, []string{string(f.Level), f.Check, f.Detail})
				if f.Remedy != "" {
					rows = append(rows, []string{text.Blank, text.Blank, "remedy: " + f.Remedy})
				}
			}
			err := show(a.format, findings, rows)
			if err == nil && slices.ContainsFunc(findings, func(f hostreport.Finding) bool { return f.Level == hostreport.Failure }) {
				return exitStatus(1)
			}
			return err
		},
	}
	command.Flags().StringVar(&config, "config", "", "taskletd's configuration file, if it is not in the usual place")
	return command
}
