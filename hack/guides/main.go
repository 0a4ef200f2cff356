// Command guides runs the commands of a page of the manual, and compares their output with what the page shows.
//
//	guides [-only PATTERN | -skip PATTERN] PAGE
//
// It changes the machine as the page says, so it runs only in a test bed.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"regexp"
	"time"
)

// patience is how long a command that only looks may take to show what the page does.
const patience = 2 * time.Minute

// onlyLooks matches the commands that a reader would simply try again.
var onlyLooks = regexp.MustCompile(`^(sudo |docker exec \S+ )?(taskctl (ps|logs|describe)|journalctl|kubectl (get|wait))\b`)

func main() {
	only := flag.String("only", "", "run only the commands that match, and write no file")
	skip := flag.String("skip", "^$", "leave out the commands that match")
	flag.Parse()
	log.SetFlags(0)
	page, err := os.ReadFile(flag.Arg(0))
	if err != nil {
		log.Fatal(err)
	}
	wanted := regexp.MustCompile(*only)
	unwanted := regexp.MustCompile(*skip)
	for _, s := range parse(string(page)) {
		switch {
		case s.file != "" && *only == "":
			err = os.WriteFile(s.file, []byte(s.text), 0o644)
		case s.file == "" && wanted.MatchString(s.command) && !unwanted.MatchString(s.command):
			err = s.runUntilItMatches()
		}
		if err != nil {
			log.Fatalf("FAIL: %s: %v", flag.Arg(0), err)
		}
	}
}

func (s step) runUntilItMatches() error {
	fmt.Println("$", s.command)
	for began := time.Now(); ; time.Sleep(200 * time.Millisecond) {
		output, err := exec.Command("bash", "-o", "pipefail", "-c", s.command).CombinedOutput()
		if err = s.check(string(output), err); err == nil || !onlyLooks.MatchString(s.command) || time.Since(began) > patience {
			return err
		}
	}
}
