package conformance

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	goruntime "runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/term"
)

// PuppetFlag is the first argument of a puppet. Each that follows is a step.
const PuppetFlag = "-puppet"

// Puppet turns the test program into the suite's workload if it was started as
// one, so that the suite needs no shell. Call it first in TestMain.
func Puppet() {
	if len(os.Args) < 2 || os.Args[1] != PuppetFlag {
		return
	}
	for _, step := range os.Args[2:] {
		verb, arg, _ := strings.Cut(step, " ")
		perform(verb, arg)
	}
	exit(0)
}

// exit is not os.Exit, in which a test program that measures coverage would
// write a warning among the output that the suite checks.
func exit(code int) { syscall.Exit(code) }

func perform(verb, arg string) {
	number, _ := strconv.Atoi(arg)
	switch verb {
	case "say":
		fmt.Println(arg)
	case "complain":
		fmt.Fprintln(os.Stderr, arg)
	case "env":
		fmt.Println(os.Getenv(arg))
	case "pid":
		fmt.Println(os.Getpid())
	case "count":
		fmt.Print(Counted(number))
	case "echo":
		_, _ = io.Copy(os.Stdout, os.Stdin)
	case "shout": // a line of input, so that it differs from a terminal's echo
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		fmt.Println(strings.ToUpper(strings.TrimSpace(line)))
	case "size":
		fmt.Println(terminalSize())
	case "await-size":
		for terminalSize() != arg {
			time.Sleep(10 * time.Millisecond)
		}
	case "write":
		_ = os.WriteFile(arg, nil, 0o644)
	case "show":
		text, err := os.ReadFile(arg)
		if _, _ = os.Stdout.Write(text); err != nil {
			exit(1)
		}
	case "greet":
		greet()
	case "exit":
		exit(number)
	case "await": // a file in the sandbox
		for _, err := os.Stat(arg); err != nil; _, err = os.Stat(arg) {
			time.Sleep(10 * time.Millisecond)
		}
	case "trap": // and exit with the number, or carry on if it is negative
		stops := make(chan os.Signal, 1)
		signal.Notify(stops, syscall.SIGTERM, os.Interrupt)
		go func() {
			<-stops
			if fmt.Println("trapped"); number >= 0 {
				exit(number)
			}
		}()
	case "fork", "detach", "share": // The last gives it our output. Semicolons divide its steps.
		child := exec.Command(os.Args[0], append([]string{PuppetFlag}, strings.Split(arg, ";")...)...)
		switch verb {
		case "detach":
			child.SysProcAttr = detached()
		case "share":
			child.Stdout = os.Stdout
		}
		if child.Start() == nil {
			fmt.Println("child", child.Process.Pid)
		}
	case "eat": // MiB
		eat(number << 20)
	case "spin":
		for {
			goruntime.Gosched()
		}
	case "threads":
		for range number {
			go func() {
				goruntime.LockOSThread()
				time.Sleep(time.Hour)
			}()
		}
	case "sleep":
		time.Sleep(time.Hour)
	}
}

func terminalSize() string {
	width, height, _ := term.GetSize(int(os.Stdout.Fd()))
	return fmt.Sprintf("%dx%d", width, height)
}

// Counted is what the step count prints: so many numbered lines.
func Counted(lines int) string {
	var text strings.Builder
	for line := range lines {
		fmt.Fprintln(&text, line)
	}
	return text.String()
}

// greet prints a loopback address, and says hello to the first who connects to it.
func greet() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		exit(1)
	}
	fmt.Println(listener.Addr())
	if conn, err := listener.Accept(); err == nil {
		_, _ = io.WriteString(conn, "hello")
		_ = conn.Close()
	}
}

var hoard []byte

// eat is hidden from the race detector, which would take twice as much again.
//
//go:norace
func eat(bytes int) {
	hoard = make([]byte, bytes)
	for i := 0; i < len(hoard); i += 4096 {
		hoard[i] = 1
	}
}
