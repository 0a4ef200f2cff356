package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"tasklet/api/client"
	"tasklet/cmd/internal/userpath"
	"tasklet/platform_windows/backend"
	"tasklet/platform_windows/backend/service"
	"tasklet/platform_windows/kernel/files"
	"tasklet/platform_windows/kernel/object"
	"tasklet/platform_windows/kernel/pipe"
	"tasklet/runtime/cni"
)

// The configuration is not in ProgramData, where any user could be the first to write one.
var defaults = hostDefaults{
	socket: client.DefaultEndpoint, keeper: "tasklet-keeper.exe",
	runDir:    filepath.Join(os.Getenv("ProgramData"), "tasklet-run"),
	dataDir:   filepath.Join(os.Getenv("ProgramData"), "tasklet"),
	configDir: filepath.Join(os.Getenv("ProgramFiles"), "tasklet"),
	// Network add-ons install their files where containerd looks.
	cniConfDir: filepath.Join(os.Getenv("ProgramFiles"), "containerd", "cni", "conf"),
	cniBinDir:  filepath.Join(os.Getenv("ProgramFiles"), "containerd", "cni", "bin"),
}

var hostDisk = files.Disk

func openPlatform(ctx context.Context, c config) (platform, error) {
	if c.CgroupDriver != "auto" || len(c.handlers) > 0 || c.processCount != 0 {
		return nil, errors.New("cgroup-driver, runtime-handlers and default-pids-limit are for Linux; leave them out")
	}
	return backend.Open(ctx, backend.Config{
		Instance: c.CgroupRoot, RunDir: c.RunDir, DataDir: c.DataDir, KeeperProgram: c.Keeper,
		Shim: c.OCIRuntime, PauseImage: c.PauseImage, Network: cni.Network{ConfDir: c.CNIConfDir, BinDirs: c.cniBinDirs},
		RegistryConfigDir: c.RegistryConfigDir, DockerConfigDir: c.DockerConfigDir, PullStallTimeout: c.pullStallTimeout,
	})
}

func socketPath(given, _ string) (string, error) {
	return client.Address(cmp.Or(given, client.DefaultEndpoint))
}

func listen(path string) (net.Listener, error) { return pipe.Listen(path) }

var (
	serviceAction, serviceName string
	allFlags                   *pflag.FlagSet
)

func addServiceFlags(flags *pflag.FlagSet) {
	allFlags = flags
	flags.StringVar(&serviceAction, "service", "", "install and start a Windows service with the other flags given, or uninstall it")
	flags.StringVar(&serviceName, "service-name", "tasklet", "the service's name")
}

func host(ctx context.Context, c config, run daemon) error {
	switch strings.ToLower(serviceAction) {
	case "":
		return run(ctx, os.Stderr, func(func() string) {})
	case "install":
		program, err := os.Executable()
		if err != nil {
			return err
		}
		return service.Install(serviceName, program, serviceArgs()...)
	case "uninstall":
		return service.Uninstall(serviceName)
	case "run":
		return service.Run(serviceName, func(ctx context.Context, ready func()) error { return runLogged(ctx, c, run, ready) })
	default:
		return fmt.Errorf("unknown --service %q; use install or uninstall", serviceAction)
	}
}

// serviceArgs makes paths absolute, since a service starts in another folder.
func serviceArgs() []string {
	args := []string{"--service=run"}
	allFlags.Visit(func(flag *pflag.Flag) {
		value := flag.Value.String()
		if flag.Name == "config" && value != "" { // loadFile has seen to the others, and accepted this
			value, _ = userpath.Abs(value, ".")
		}
		if flag.Name != "service" {
			args = append(args, "--"+flag.Name+"="+value)
		}
	})
	return args
}

// runLogged is for a service, which has no standard error.
func runLogged(ctx context.Context, c config, run daemon, ready func()) error {
	if err := object.MkdirAll(c.RunDir); err != nil {
		return err
	}
	log, err := files.OpenOutput(filepath.Join(c.RunDir, "taskletd.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	if err = run(ctx, log, func(func() string) { ready() }); err != nil {
		slog.Error("cannot serve", "error", err)
	}
	return err
}

// The kubelet has no cAdvisor on Windows.
func linkForCAdvisor(config) {}

func unlinkForCAdvisor(config) error { return nil }
