package main

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"tasklet/runtime"
	"tasklet/server/model"
)

// dynamicUser is the value of default-user that gives each task a user of its own.
const dynamicUser = "dynamic"

// taskSettings are the flags of what a task gets if it asks for nothing.
type taskSettings struct {
	DefaultUser      string
	DynamicUsers     string
	DefaultPidsLimit string
}

type taskConfig struct {
	// defaultUser is empty for a dynamic user.
	defaultUser  string
	dynamicUsers runtime.UserRange
	// At most one of these is set.
	processCount int64
	processShare float64
}

func (s *taskSettings) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&s.DefaultUser, "default-user", dynamicUser,
		"whom a task without an image or a user runs as: dynamic for an unprivileged user of its own, or USER[:GROUP], such as root")
	// This lies above the ranges of useradd's subordinate IDs and of systemd's containers.
	flags.StringVar(&s.DynamicUsers, "dynamic-users", "1879048192-2147352575", "the user and group IDs of dynamic users, as FIRST-LAST")
	// The share is that of systemd's DefaultTasksMax.
	flags.StringVar(&s.DefaultPidsLimit, "default-pids-limit", "15%",
		"the process limit of a task that has none: a share of what the node allows, a number, or none")
}

func (s taskSettings) resolve() (c taskConfig, err error) {
	switch user := strings.TrimSpace(s.DefaultUser); {
	case user == "":
		return c, fmt.Errorf("default-user: give %s, or a user such as root", dynamicUser)
	case !strings.EqualFold(user, dynamicUser):
		c.defaultUser = user
	}
	if c.dynamicUsers, err = parseUserRange(s.DynamicUsers); err != nil {
		return c, err
	}
	return c, c.parsePidsLimit(s.DefaultPidsLimit)
}

func parseUserRange(text string) (runtime.UserRange, error) {
	// Those below are the system's. 65534 is nobody, and 65535 means no ID to 16-bit calls.
	const leastID, nobody, noID = 1000, 65534, 65535
	firstText, lastText, _ := strings.Cut(text, "-")
	first, err1 := strconv.ParseUint(strings.TrimSpace(firstText), 10, 31)
	last, err2 := strconv.ParseUint(strings.TrimSpace(lastText), 10, 31)
	ids := runtime.UserRange{First: runtime.UserID(first), Last: runtime.UserID(last)}
	if err1 != nil || err2 != nil || first < leastID || last < first || ids.Has(nobody) || ids.Has(noID) {
		return ids, fmt.Errorf("dynamic-users: give FIRST-LAST, from %d to %d and without %d or %d, such as 70000-99999, not %q",
			leastID, math.MaxInt32, nobody, noID, text)
	}
	return ids, nil
}

func (c *taskConfig) parsePidsLimit(text string) error {
	const key = "default-pids-limit"
	limit := strings.TrimSpace(text)
	valid := strings.EqualFold(limit, "none")
	if strings.HasSuffix(limit, "%") {
		valid = parseFraction(&c.processShare, key, limit) == nil && c.processShare > 0
	} else if count, err := strconv.ParseInt(limit, 10, 64); err == nil {
		c.processCount = count
		valid = count > 0 && count <= model.MaxProcesses
	}
	if !valid {
		return fmt.Errorf("%s: give a share such as 15%%, a number from 1 to %d, or none, not %q", key, model.MaxProcesses, text)
	}
	return nil
}
