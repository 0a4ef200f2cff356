package taskfile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// fold makes output_file, output-file and OutputFile one key.
func fold(key string) string { return separators.Replace(strings.ToLower(key)) }

// synonyms has, for some keys, what Mesos, Marathon, Compose, Kubernetes or
// taskctl's flags call them. No count of edits would find these.
var synonyms = map[string][]string{
	"id": {"taskid"}, "command": {"cmd", "shell", "argv", "entrypoint", "exec", "run", "script", "test"}, "args": {"arguments"},
	"env": {"environment", "variables"}, "mem": {"memory", "ram"}, "cpus": {"cores"}, "resources": {"ports", "gpus", "requests"},
	"limits": {"memlimit", "cpulimit", "disklimit", "pidslimit"}, "processes": {"pids"}, "image": {"container", "docker"},
	"grace": {"graceperiod", "killpolicy", "stopgraceperiod"}, "grace_period": {"grace", "startperiod", "graceperiodseconds"},
	"max_completion_time": {"maxtime", "timeout", "deadline"}, "consecutive_failures": {"retries", "failures", "failurethreshold"},
	"health_check": {"health", "livenessprobe"}, "uris": {"fetch", "urls", "artifacts"}, "value": {"uri", "url"},
	"workdir": {"workingdir", "cwd"}, "publish": {"portmappings", "ports"}, "terminal": {"tty"}, "stdin": {"interactive", "stdinopen"},
	"require": {"attributes", "constraints", "requiredattributes"}, "tasks": {"group", "taskgroup"}, "pull": {"pullpolicy"},
	"output": {"outputrotation", "logs"}, "secrets": {"secretenv"}, "from_env": {"env"}, "from_file": {"file"},
	"delay": {"delayseconds"}, "interval": {"intervalseconds"}, "timeout": {"timeoutseconds"}, "sha256": {"checksum"},
	"path": {"target", "mountpath"}, "ulimits": {"rlimits", "limitnofile"}, "env_file": {"environmentfile"}, "stop_signal": {"killsignal"},
	"cap_add": {"capabilities", "addcapabilities"}, "cap_drop": {"dropcapabilities"}, "read_only": {"readonlyroot"},
}

func unknownKey(name string, known []field) error {
	given := fmt.Sprintf("%.80s", fold(name))
	name = hidePasswords(name) // before it is cut short
	var keys, meant []string
	nearest := ""
	fewest := max(len(given)/3, 2) + 1
	for _, f := range known {
		keys = append(keys, f.key)
		if slices.Contains(synonyms[f.key], given) {
			meant = append(meant, strconv.Quote(f.key))
		}
		if edits := distance(given, fold(f.key)); edits < fewest {
			nearest = f.key
			fewest = edits
		}
	}
	if len(meant) > 0 {
		return fmt.Errorf("unknown key %.80q; did you mean %s?", name, strings.Join(meant, " or "))
	}
	if nearest != "" {
		return fmt.Errorf("unknown key %.80q; did you mean %q?", name, nearest)
	}
	return fmt.Errorf("unknown key %.80q; the keys here are %s", name, strings.Join(keys, ", "))
}

// distance counts letters that are only out of order as one edit: "mme" is nearer to "mem" than to "name".
func distance(a, b string) int {
	if slices.Equal(slices.Sorted(slices.Values([]byte(a))), slices.Sorted(slices.Values([]byte(b)))) {
		return 1
	}
	return levenshtein.ComputeDistance(a, b)
}
