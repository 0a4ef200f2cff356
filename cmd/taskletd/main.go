// Command taskletd is the node daemon. This package reads its settings, opens the
// platform's runtime and the agent, and serves the Task API and CRI from them.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"tasklet/cmd/internal/escape"
	"tasklet/cmd/internal/version"
	"tasklet/runtime"
	"tasklet/runtime/fetcher"
	"tasklet/runtime/images"
	"tasklet/server/agent"
	"tasklet/server/cri"
	"tasklet/server/mesos/executorapi"
	"tasklet/server/metrics"
	"tasklet/server/taskapi"
)

// platform is this OS's runtime.
type platform interface {
	cri.Runtime
	Images() *images.Store
	DynamicUsers() runtime.DynamicUsers
	Purge(ctx context.Context) error
}

// daemon is what the OS's service manager runs. It calls ready once it serves,
// with a function that shows that it still does.
type daemon func(ctx context.Context, log io.Writer, ready func(probe func() string)) error

// hostDefaults are the settings that differ by OS. socket is only a description.
type hostDefaults struct{ socket, keeper, runDir, dataDir, configDir, cniConfDir, cniBinDir string }

func main() {
	if err := newCommand().Execute(); err != nil {
		fmt.Fprintln(escape.Writer(os.Stderr), "taskletd:", err)
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	var s settings
	var file string
	var purge, printConfig, check bool
	keys := s.flags()
	command := &cobra.Command{
		Use:           "taskletd",
		Short:         "Run tasks on this node. Stopping or killing the daemon leaves them running.",
		Version:       version.Version,
		Args:          cobra.NoArgs,
		SilenceUsage:  true,
		SilenceErrors: true,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			if err := loadFile(keys, file, command.Flags().Changed("config")); err != nil {
				return err
			}
			config, err := s.resolve()
			if err != nil {
				return err
			}
			if printConfig {
				return printFile(command.OutOrStdout(), keys)
			}
			if check {
				return printReport(ctx, command.OutOrStdout(), config)
			}
			shown := shownSettings{inForce: inForce(keys), flags: givenFlags(keys, file, command.Flags().Changed("config"))}
			return host(ctx, config, func(ctx context.Context, log io.Writer, ready func(probe func() string)) error {
				slog.SetDefault(config.logger(log))
				rt, err := openPlatform(ctx, config)
				if err != nil {
					return err
				}
				if purge {
					return errors.Join(rt.Purge(ctx), unlinkForCAdvisor(config), rt.Close())
				}
				return errors.Join(serve(ctx, rt, config, shown, ready), rt.Close())
			})
		},
	}
	addServiceFlags(command.Flags())
	command.Flags().AddFlagSet(keys)
	command.Flags().StringVar(&file, "config", filepath.Join(defaults.configDir, "config.toml"), "TOML file with the other flags as keys; flags win")
	command.Flags().BoolVar(&printConfig, "print-config", false, "check the settings, print them as TOML and exit")
	command.Flags().BoolVar(&check, "check", false, "check the host, print the findings as JSON for taskctl doctor, and exit")
	command.Flags().BoolVar(&purge, "purge", false, "kill all tasks, end the keeper, remove the cgroup root and exit; files stay")
	return command
}

// serve listens only once every task is known, so no answer is half true.
func serve(ctx context.Context, rt platform, config config, shown shownSettings, ready func(probe func() string)) error {
	counts := metrics.New()
	began := time.Now()
	executors := &executorapi.Server{Address: config.ExecutorAddress}
	defer executors.Close()
	node, err := agent.Open(ctx, agent.Config{
		Runtime:        rt,
		Containers:     rt,
		Images:         rt.Images(),
		Fetcher:        fetcher.New(config.fetcher),
		Disk:           hostDisk,
		DataDir:        config.DataDir,
		DiskInterval:   config.diskInterval,
		GCInterval:     config.gcInterval,
		GC:             config.gc,
		Resources:      config.resources,
		Attributes:     config.attributes,
		GPUs:           config.gpus,
		DynamicUsers:   rt.DynamicUsers(),
		DefaultUser:    config.defaultUser,
		Settings:       shown.inForce,
		Flags:          shown.flags,
		Version:        version.Version,
		Observer:       counts,
		LaunchCRI:      cri.Launch,
		ServeExecutors: executors.Serve,
	})
	if err != nil {
		return err
	}
	recovery := time.Since(began)
	counts.Watch(node, recovery)
	serveMetrics(ctx, counts, config)
	// This comes before either API is served: the agent learns from it which ports the CRI pods hold.
	containers := cri.New(cri.Config{
		Agent: node, Runtime: rt, Images: rt.Images(), Version: version.Version, StreamAddress: config.StreamAddress,
		HistoryDir: filepath.Join(config.DataDir, "cri"), KubeletStarts: func() { linkForCAdvisor(config) },
		LabelAllPods: config.SELinuxLabels == "all",
	})
	defer containers.Close()
	if config.nri.Socket != "" {
		if err := containers.StartNRI(config.nri); err != nil {
			node.Close()
			return err
		}
	}
	remote := taskapi.NewRemoteServer(node, rt.Images(), config.policy)
	failed := make(chan error, 2)
	defer remote.Stop()
	if err := serveRemote(remote, config, failed); err != nil {
		node.Close()
		return err
	}
	listener, err := listen(config.Socket)
	if err != nil {
		node.Close()
		return err
	}
	server := taskapi.NewServer(node, rt.Images())
	containers.Register(server)
	go func() { failed <- server.Serve(listener) }()
	slog.Info("serving", "socket", listener.Addr().String(), "version", version.Version, "driver", rt.Info().Driver,
		"tasks", node.Node().GetLiveTasks(), "recovery", recovery.Round(time.Millisecond).String())
	if !rt.Info().EnforcesLimits {
		slog.Warn("limits are not enforced here")
	}
	ready(func() string { return fmt.Sprintf("%d live tasks", node.Node().GetLiveTasks()) })

	select {
	case err = <-failed:
	case <-ctx.Done():
		slog.Info("stopping; tasks go on")
	}
	// The agent closes first. Stopping the server ends the frameworks' subscriptions,
	// and an agent that still served would start their failover timeouts for that.
	node.Close()
	server.Stop()
	return err
}
