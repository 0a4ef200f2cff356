// Command tasklet-keeper is the parent of every task. taskletd starts it.
package main

import (
	"errors"
	"fmt"
	"os"

	"tasklet/cmd/internal/version"
)

var errUsage = errors.New("it is started by taskletd, and takes no argument but --version")

func main() {
	if len(os.Args) == 2 && os.Args[1] == "--version" {
		fmt.Println("tasklet-keeper version", version.Version)
	} else if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "tasklet-keeper:", err)
		if errors.Is(err, errUsage) {
			os.Exit(2)
		}
		os.Exit(1)
	}
}
