// Package dockeropts reads and writes the notations of Docker's flags, such as
// --ulimit nofile=1024:4096. It runs in taskctl, for flags and task files, and in
// tasklet-mesos, for a Docker task's parameters. It is pure, and leaves the judging
// of what it has read to the node.
package dockeropts

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
)

// ParseUlimit reads NAME=SOFT[:HARD].
func ParseUlimit(text string) (*pb.Rlimit, error) {
	name, values, found := strings.Cut(text, "=")
	if !found {
		return nil, fmt.Errorf("write NAME=LIMIT or NAME=SOFT:HARD, such as nofile=65536, not %.80q", text)
	}
	softText, hardText, hasHard := strings.Cut(values, ":")
	if !hasHard {
		hardText = softText
	}
	limit := &pb.Rlimit{Name: strings.TrimPrefix(strings.ToLower(strings.TrimSpace(name)), "rlimit_")}
	var err error
	if limit.Soft, err = parseLimit(softText); err != nil {
		return nil, err
	}
	limit.Hard, err = parseLimit(hardText)
	return limit, err
}

func parseLimit(text string) (uint64, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	if slices.Contains([]string{"-1", "unlimited", "infinity", "inf", ".inf"}, text) {
		return runtime.Unlimited, nil
	}
	value, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%.80q is not a whole number in plain digits, or unlimited", text)
	}
	return value, nil
}

// UlimitValue writes what follows the "=".
func UlimitValue(limit *pb.Rlimit) string {
	format := func(value uint64) string {
		if value == runtime.Unlimited {
			return "unlimited"
		}
		return strconv.FormatUint(value, 10)
	}
	if limit.GetSoft() == limit.GetHard() {
		return format(limit.GetSoft())
	}
	return format(limit.GetSoft()) + ":" + format(limit.GetHard())
}

// SetUlimit adds a limit to a spec, or replaces the one of its name.
func SetUlimit(spec *pb.TaskSpec, limit *pb.Rlimit) {
	spec.Rlimits = slices.DeleteFunc(spec.Rlimits, func(earlier *pb.Rlimit) bool { return earlier.GetName() == limit.GetName() })
	spec.Rlimits = append(spec.Rlimits, limit)
}

// ParseSize reads a size such as 64m or 1GiB. A bare number is bytes, as in Docker.
func ParseSize(text string) (uint64, error) {
	size := strings.ToLower(strings.TrimSpace(text))
	if strings.HasSuffix(size, "i") {
		size += "b"
	}
	bytes, err := units.RAMInBytes(size)
	if err != nil || bytes <= 0 || bytes == math.MaxInt64 {
		return 0, fmt.Errorf("%.80q is not a size such as 64m or 1Gi", text)
	}
	return uint64(bytes), nil
}

// FormatSize writes a size exactly, and always with a unit.
func FormatSize(bytes uint64) string {
	switch {
	case bytes%units.MiB == 0:
		return fmt.Sprintf("%dMi", bytes/units.MiB)
	case bytes%units.KiB == 0:
		return fmt.Sprintf("%dKi", bytes/units.KiB)
	default:
		return fmt.Sprintf("%dB", bytes)
	}
}

// ParseTmpfs reads PATH[:OPTION,...].
func ParseTmpfs(text string) (*pb.Tmpfs, error) {
	path, options, _ := strings.Cut(text, ":")
	tmpfs := &pb.Tmpfs{Path: strings.TrimSpace(path)}
	for option := range strings.SplitSeq(options, ",") {
		if err := setTmpfsOption(tmpfs, strings.ToLower(strings.TrimSpace(option))); err != nil {
			return nil, fmt.Errorf("the tmpfs option %.80q: %w", option, err)
		}
	}
	return tmpfs, nil
}

func setTmpfsOption(tmpfs *pb.Tmpfs, option string) (err error) {
	switch name, value, _ := strings.Cut(option, "="); name {
	case "", "rw", "nosuid", "nodev": // Every tmpfs has these.
	case "exec", "noexec":
		tmpfs.Executable = name == "exec"
	case "size":
		tmpfs.SizeBytes, err = ParseSize(value)
	case "mode":
		tmpfs.Mode = new(uint32)
		*tmpfs.Mode, err = parseNumber(value, 8)
	case "uid":
		tmpfs.Uid, err = parseNumber(value, 10)
	case "gid":
		tmpfs.Gid, err = parseNumber(value, 10)
	default:
		err = fmt.Errorf("use size, mode, uid, gid or exec, and not %.40q", name)
	}
	return err
}

func parseNumber(text string, base int) (uint32, error) {
	value, err := strconv.ParseUint(text, base, 32)
	if err != nil {
		return 0, fmt.Errorf("%.40q is not a number in base %d", text, base)
	}
	return uint32(value), nil
}

// FormatTmpfs is the reverse of ParseTmpfs.
func FormatTmpfs(tmpfs *pb.Tmpfs) string {
	var options []string
	if size := tmpfs.GetSizeBytes(); size > 0 {
		options = append(options, "size="+FormatSize(size))
	}
	if tmpfs.Mode != nil {
		options = append(options, fmt.Sprintf("mode=%o", tmpfs.GetMode()))
	}
	if tmpfs.GetUid() != 0 || tmpfs.GetGid() != 0 {
		options = append(options, fmt.Sprintf("uid=%d,gid=%d", tmpfs.GetUid(), tmpfs.GetGid()))
	}
	if tmpfs.GetExecutable() {
		options = append(options, "exec")
	}
	return strings.TrimSuffix(tmpfs.GetPath()+":"+strings.Join(options, ","), ":")
}

// ParseDevice reads HOST_PATH[:CONTAINER_PATH][:ACCESS].
func ParseDevice(text string) (*pb.Device, error) {
	parts := strings.Split(strings.TrimSpace(text), ":")
	device := &pb.Device{HostPath: parts[0]}
	rest := parts[1:]
	if len(rest) > 0 && strings.HasPrefix(rest[0], "/") {
		device.ContainerPath = rest[0]
		rest = rest[1:]
	}
	if len(rest) > 1 {
		return nil, fmt.Errorf("write HOST_PATH[:CONTAINER_PATH][:ACCESS], such as /dev/fuse or /dev/sdb:/dev/disk:r, not %.200q", text)
	}
	if len(rest) == 1 {
		device.Access = strings.ToLower(rest[0])
	}
	return device, nil
}

// FormatDevice is the reverse of ParseDevice.
func FormatDevice(device *pb.Device) string {
	parts := []string{device.GetHostPath(), device.GetContainerPath(), device.GetAccess()}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ":")
}
