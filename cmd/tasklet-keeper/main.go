// Command tasklet-keeper is the parent of every task. taskletd starts it.
//
// The same program also acts as each of the helpers in a platform's helpers folder.
// Its argv[0] on Linux, or its first argument on Windows, says which.
package main

import (
	"errors"
	"fmt"
	"os"

	"tasklet/cmd/internal/version"
)

const help = `Be the parent of every task. It records how each ends, and copies its output
to its log, so both go on while taskletd is down.

taskletd starts and upgrades it. Its log is keeper.log in the run directory.`

var errUsage = errors.New("it is started by taskletd, and takes no argument but --help or --version")

func main() {
	if len(os.Args) == 2 && os.Args[1] == "--version" {
		fmt.Println("tasklet-keeper version", version.Version)
	} else if len(os.Args) == 2 && os.Args[1] == "--help" {
		fmt.Println(help)
	} else if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "tasklet-keeper:", err)
		if errors.Is(err, errUsage) {
			os.Exit(2)
		}
		os.Exit(1)
	}
}
