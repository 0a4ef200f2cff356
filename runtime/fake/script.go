package fake

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"tasklet/runtime"
	"tasklet/runtime/conformance"
)

// scriptOf takes the steps from the arguments of a puppet, or from a command line
// in which semicolons divide them. A container with no command sleeps.
func scriptOf(launch runtime.Launch) ([]string, error) {
	switch {
	case launch.Shell != "":
		return strings.Split(launch.Shell, ";"), nil
	case launch.Container != nil:
		line := strings.Join(slices.Concat(launch.Argv, launch.Container.Args), " ")
		return strings.Split(cmp.Or(line, "sleep"), ";"), nil
	case len(launch.Argv) > 1 && launch.Argv[1] == conformance.PuppetFlag:
		_, err := os.Stat(launch.Program)
		return launch.Argv[2:], err
	default:
		return nil, fmt.Errorf("there is no program %q", launch.Program)
	}
}

func (p *process) perform(script []string) {
	for _, step := range script {
		if !p.alive() {
			return
		}
		verb, arg, _ := strings.Cut(strings.TrimSpace(step), " ")
		p.step(verb, arg)
	}
	p.exitWith(0)
}

// step does what the puppet of runtime/conformance does. Beyond that, sleep may
// have a duration, and greet a port.
func (p *process) step(verb, arg string) {
	number, _ := strconv.Atoi(arg)
	switch verb {
	case "say":
		p.say(arg)
	case "complain":
		fmt.Fprintln(p.stderr, arg)
	case "env":
		p.say(p.getenv(arg))
	case "pid":
		p.say(strconv.Itoa(p.pid))
	case "count":
		_, _ = io.WriteString(p.stdout, conformance.Counted(number))
	case "echo":
		_, _ = io.Copy(p.stdout, p.stdin)
	case "shout":
		line, _ := bufio.NewReader(p.stdin).ReadString('\r')
		p.say(strings.ToUpper(strings.TrimSpace(line)))
	case "size":
		p.say(fmt.Sprintf("%dx%d", p.terminal.Width, p.terminal.Height))
	case "write":
		_ = os.WriteFile(p.path(arg), nil, 0o644)
	case "show":
		text, err := os.ReadFile(p.path(arg))
		_, _ = p.stdout.Write(text)
		if err != nil {
			p.exitWith(1)
		}
	case "await":
		for _, err := os.Stat(p.path(arg)); err != nil && p.alive(); _, err = os.Stat(p.path(arg)) {
			p.sleep("10ms")
		}
	case "greet":
		port := uint16(cmp.Or(number, 7))
		p.change(func() { p.unit.ports[port] = true })
		p.say(fmt.Sprint("127.0.0.1:", port))
	case "exit":
		p.exitWith(number)
	case "trap":
		p.change(func() { p.trap = &number })
	case "fork", "detach", "share":
		p.fork(strings.Split(arg, ";"), verb == "share")
	case "eat":
		p.change(func() { p.allocate(uint64(number) << 20) })
	case "threads":
		p.change(func() { p.startThreads(uint64(number)) })
	case "spin":
		p.change(func() { p.spinningSince = time.Now() })
		<-p.dead
	case "sleep":
		p.sleep(arg)
	default:
		fmt.Fprintf(p.stderr, "there is no step %q\n", verb)
		p.exitWith(127)
	}
}

func (p *process) say(line string) { fmt.Fprintln(p.stdout, line) }

func (p *process) path(name string) string { return filepath.Join(p.unit.launch.Sandbox, name) }

func (p *process) getenv(name string) string {
	for _, variable := range slices.Backward(p.variables) {
		if value, found := strings.CutPrefix(variable, name+"="); found {
			return value
		}
	}
	return ""
}

// sleep lasts until the process is killed, unless it is given a duration.
func (p *process) sleep(duration string) {
	var over <-chan time.Time
	if span, err := time.ParseDuration(duration); err == nil {
		over = time.After(span)
	}
	select {
	case <-over:
	case <-p.dead:
	}
}

func (p *process) fork(script []string, shareOutput bool) {
	env := environment{variables: p.variables, stdin: strings.NewReader(""), stdout: io.Discard, stderr: io.Discard}
	// The parent's line comes before any output of the child's.
	announced := make(chan struct{})
	defer close(announced)
	if shareOutput {
		env.stdout = writerFunc(func(output []byte) {
			<-announced
			_, _ = p.stdout.Write(output)
		})
	}
	var child *process
	p.change(func() { child = p.host.spawn(p.unit, p, script, env) })
	if child != nil {
		p.say(fmt.Sprint("child ", child.pid))
	}
}
