package runtime

import (
	"slices"
	"strings"
)

// LastOfEach keeps the last NAME=VALUE entry of each name. It reuses env.
func LastOfEach(env []string) []string {
	seen := map[string]bool{}
	slices.Reverse(env)
	env = slices.DeleteFunc(env, func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		defer func() { seen[name] = true }()
		return seen[name]
	})
	slices.Reverse(env)
	return env
}
