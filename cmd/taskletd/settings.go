package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	pb "tasklet/api/tasklet/v1"
	"tasklet/server/resources"
)

// settings are the flags as they were given.
type settings struct {
	Socket       string
	RunDir       string
	DataDir      string
	CgroupDriver string
	CgroupRoot   string
	Resources    string
	Attributes   string
	Keeper       string
	LogLevel     string
}

// config is settings that have been checked, with absolute paths.
type config struct {
	settings
	resources  resources.List
	attributes []*pb.Attribute
	logLevel   slog.Level
}

// flags returns the flags that set s. Each is also a key of the configuration file.
func (s *settings) flags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("settings", pflag.ContinueOnError)
	flags.StringVar(&s.Socket, "socket", "", "where to serve the API (default tasklet.sock in the run folder)")
	flags.StringVar(&s.RunDir, "run-dir", "/run/tasklet", "folder for sockets and the keeper's log")
	flags.StringVar(&s.DataDir, "data-dir", "/var/lib/tasklet", "folder for sandboxes, history and frameworks")
	flags.StringVar(&s.CgroupDriver, "cgroup-driver", "auto", "auto, systemd, cgroupfs or none")
	flags.StringVar(&s.CgroupRoot, "cgroup-root", "", "cgroup or slice that holds the tasks (default /tasklet, or tasklet.slice)")
	flags.StringVar(&s.Resources, "resources", "", "what tasks may ask for, such as 'cpus:4;mem:8Gi;ports:[31000-32000]', or file://PATH; the rest is detected")
	flags.StringVar(&s.Attributes, "attributes", "", "facts about the node, such as 'rack:a;level:3'")
	flags.StringVar(&s.Keeper, "keeper", "", "the keeper's program (default tasklet-keeper beside taskletd)")
	flags.StringVar(&s.LogLevel, "log-level", "info", "debug, info, warn or error")
	return flags
}

func (s settings) resolve() (config, error) {
	c := config{settings: s}
	if s.RunDir == "" || s.DataDir == "" {
		return c, errors.New("run-dir and data-dir must not be empty; leave them out for the defaults")
	}
	self, err := os.Executable()
	if err != nil {
		return c, err
	}
	c.Keeper = cmp.Or(s.Keeper, filepath.Join(filepath.Dir(self), "tasklet-keeper"))
	c.Socket = cmp.Or(strings.TrimPrefix(s.Socket, "unix://"), filepath.Join(s.RunDir, "tasklet.sock"))
	c.CgroupDriver = strings.ToLower(strings.TrimSpace(s.CgroupDriver))
	if !slices.Contains([]string{"auto", "systemd", "cgroupfs", "none"}, c.CgroupDriver) {
		return c, fmt.Errorf("unknown cgroup driver %q; use auto, systemd, cgroupfs or none", s.CgroupDriver)
	}
	for _, path := range []*string{&c.Socket, &c.RunDir, &c.DataDir, &c.Keeper} {
		if *path, err = filepath.Abs(*path); err != nil {
			return c, err
		}
	}
	if err := c.logLevel.UnmarshalText([]byte(strings.TrimSpace(s.LogLevel))); err != nil {
		return c, fmt.Errorf("unknown log level %q; use debug, info, warn or error", s.LogLevel)
	}
	if path, ok := strings.CutPrefix(s.Resources, "file://"); ok {
		if c.Resources, err = readText(path); err != nil {
			return c, fmt.Errorf("resources: %w", err)
		}
	}
	if c.resources, err = resources.Parse(c.Resources); err != nil {
		return c, err
	}
	c.attributes, err = resources.ParseAttributes(s.Attributes)
	return c, err
}

// readText reads UTF-8, or whatever a byte order mark says.
func readText(path string) (string, error) {
	raw, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	text, _, err := transform.String(unicode.BOMOverride(encoding.UTF8Validator), string(raw))
	if err != nil {
		return "", fmt.Errorf("%s: %w; save it as UTF-8", path, err)
	}
	return text, nil
}
