package main

import (
	"fmt"
	"strings"

	"tasklet/cmd/internal/userpath"
)

// pathResolver makes each path in a setting's value absolute, from dir.
type pathResolver func(value, dir string) (string, error)

// pathKeys are the settings that have paths in them.
var pathKeys = map[string]pathResolver{
	"run-dir":             userpath.Abs,
	"data-dir":            userpath.Abs,
	"keeper":              userpath.Abs,
	"tls-dir":             userpath.Abs,
	"policy":              userpath.Abs,
	"metrics-tls-dir":     userpath.Abs,
	"cni-conf-dir":        userpath.Abs,
	"registry-config-dir": userpath.Abs,
	"docker-config-dir":   userpath.Abs,
	"cni-bin-dir":         eachInList(userpath.Abs),
	"cdi-spec-dir":        eachInList(userpath.Abs),
	"nri-socket":          userpath.Abs,
	"nri-plugin-dir":      userpath.Abs,
	"nri-config-dir":      userpath.Abs,
	"socket":              resolveSocket,
	"oci-runtime":         resolveProgram,
	"runtime-handlers":    eachInList(resolveHandler),
	"resources":           resolveFileURL,
	"cgroup-root":         checkCgroupPath,
}

// listKeys are those of pathKeys whose values may take several lines.
var listKeys = []string{"cni-bin-dir", "cdi-spec-dir", "runtime-handlers", "resources"}

// resolvePaths leaves the value of any other setting as it is.
func resolvePaths(key, value, dir string) (string, error) {
	resolve := pathKeys[key]
	if resolve == nil || value == "" {
		return value, nil
	}
	return resolve(value, dir)
}

func eachInList(resolve pathResolver) pathResolver {
	return func(list, dir string) (string, error) {
		var resolved []string
		for _, item := range splitList(list) {
			item, err := resolve(item, dir)
			if err != nil {
				return "", err
			}
			resolved = append(resolved, item)
		}
		return strings.Join(resolved, ","), nil
	}
}

func resolveSocket(value, dir string) (string, error) {
	if strings.HasPrefix(value, "npipe:") {
		return value, nil
	}
	return userpath.Abs(strings.TrimPrefix(strings.TrimPrefix(value, "unix://"), "unix:"), dir)
}

// resolveProgram leaves a bare name to be found in PATH.
func resolveProgram(value, dir string) (string, error) {
	if !strings.ContainsAny(value, `/\~$`) {
		return value, nil
	}
	return userpath.Abs(value, dir)
}

func resolveHandler(entry, dir string) (string, error) {
	name, program, _ := strings.Cut(entry, "=")
	if program == "" { // resolveContainers refuses it
		return entry, nil
	}
	program, err := resolveProgram(strings.TrimSpace(program), dir)
	return name + "=" + program, err
}

func resolveFileURL(value, dir string) (string, error) {
	path, isFile := strings.CutPrefix(value, "file://")
	if !isFile {
		return value, nil
	}
	path, err := userpath.Abs(path, dir)
	return "file://" + path, err
}

func checkCgroupPath(value, _ string) (string, error) {
	if userpath.FromHome(value) {
		return "", fmt.Errorf("%q would begin at a home directory, but a cgroup is in none; give a name such as /tasklet", value)
	}
	return value, nil
}
