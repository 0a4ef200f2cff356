// Command tasklet-keeper is the parent of every task. taskletd starts it.
package main

import (
	"fmt"
	"os"

	"tasklet/cmd/internal/version"
)

func main() {
	switch {
	case len(os.Args) == 2 && os.Args[1] == "--version":
		fmt.Println("tasklet-keeper version", version.Version)
	case len(os.Args) > 1:
		fmt.Fprintln(os.Stderr, "tasklet-keeper is started by taskletd, and takes no argument but --version")
		os.Exit(2)
	default:
		if err := run(); err != nil {
			fmt.Fprintln(os.Stderr, "tasklet-keeper:", err)
			os.Exit(1)
		}
	}
}
