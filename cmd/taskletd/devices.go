package main

import (
	"errors"
	"fmt"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"tags.cncf.io/container-device-interface/pkg/parser"

	"tasklet/server/cri"
	"tasklet/server/resources"
)

// deviceSettings are the flags of what vendors add to containers: CDI devices and NRI plugins.
type deviceSettings struct {
	CDISpecDir, GPUDevices                string
	NRISocket, NRIPluginDir, NRIConfigDir string
}

type deviceConfig struct {
	cdiDirs, gpus []string
	// nri has no Socket if it is turned off.
	nri cri.NRIConfig
}

func (s *deviceSettings) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&s.CDISpecDir, "cdi-spec-dir", "/etc/cdi,/var/run/cdi", "directories of CDI's device files, separated by commas; later directories take precedence")
	flags.StringVar(&s.GPUDevices, "gpu-devices", "", "the CDI devices that tasks get for their gpus, such as 'nvidia.com/gpu=0,nvidia.com/gpu=1'")
	flags.StringVar(&s.NRISocket, "nri-socket", "", "where to serve NRI plugins, which look for /var/run/nri/nri.sock (default no NRI)")
	flags.StringVar(&s.NRIPluginDir, "nri-plugin-dir", "/opt/nri/plugins", "directory of the NRI plugins that taskletd starts itself")
	flags.StringVar(&s.NRIConfigDir, "nri-config-dir", "/etc/nri/conf.d", "directory of the settings of NRI plugins")
}

// resolve also gives the node's resources as many gpus as it has devices.
func (s deviceSettings) resolve(total *resources.List) (deviceConfig, error) {
	c := deviceConfig{
		cdiDirs: splitList(s.CDISpecDir),
		gpus:    splitList(s.GPUDevices),
		nri:     cri.NRIConfig{Socket: strings.TrimSpace(s.NRISocket), PluginDir: strings.TrimSpace(s.NRIPluginDir), ConfigDir: strings.TrimSpace(s.NRIConfigDir)},
	}
	if goruntime.GOOS == "windows" && (c.nri.Socket != "" || len(c.gpus) > 0) {
		return c, errors.New("nri-socket and gpu-devices are not supported on Windows")
	}
	if c.nri.Socket != "" && !filepath.IsAbs(c.nri.Socket) {
		return c, fmt.Errorf("nri-socket: give an absolute path, such as /var/run/nri/nri.sock, not %q", c.nri.Socket)
	}
	if len(c.gpus) == 0 {
		return c, nil
	}
	for i, name := range c.gpus {
		if !parser.IsQualifiedName(name) || slices.Contains(c.gpus[:i], name) {
			return c, fmt.Errorf("gpu-devices: write each as VENDOR/CLASS=NAME, and each once, not %q", name)
		}
	}
	counted, err := resources.Parse(fmt.Sprintf("%s:%d", resources.GPUs, len(c.gpus)))
	if given := total.Get(resources.GPUs); given.Scalar == 0 {
		*total = resources.Sum(slices.Values([]resources.List{*total, counted}))
	} else if given.Scalar != counted.Get(resources.GPUs).Scalar {
		return c, fmt.Errorf("resources has gpus:%s, but gpu-devices names %d; leave gpus out of resources", given.Value(), len(c.gpus))
	}
	return c, err
}
