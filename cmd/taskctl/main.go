// Command taskctl is the command line of the Task API. This package has the commands and their
// flags, and internal/ has what they share. It acts on a node only through the Go client. On its
// own host it reads the files that the user names, writes certificates and man pages, and runs
// `taskletd --check`.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"tasklet/api/client"
	"tasklet/cmd/internal/version"
	"tasklet/cmd/taskctl/internal/text"
	"tasklet/runtime/redact"
)

// app is what all commands share.
type app struct {
	endpoint  string
	tlsDir    string
	framework string
	format    format
	client    *client.Client
}

// exitStatus ends taskctl with a task's code, and says nothing more.
type exitStatus int

func (e exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

func main() {
	cobra.EnableCommandSorting = false
	// A closed pipe must fail the write and not end taskctl, which may have a task
	// to kill or a terminal to restore first.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	a := &app{format: formatTable}
	root := a.command()
	stdout := &checkedWriter{out: os.Stdout}
	root.SetOut(stdout)
	err := root.Execute()
	err = cmp.Or(err, stdout.err)
	if code, ok := errors.AsType[exitStatus](err); ok {
		os.Exit(int(code))
	} else if isClosedPipe(err) {
		os.Exit(int(exitClosedPipe))
	} else if err != nil {
		a.printError(err)
		os.Exit(1)
	}
}

func (a *app) command() *cobra.Command {
	root := &cobra.Command{
		Use:               "taskctl",
		Short:             "Run and watch tasks on a tasklet node",
		Version:           version.Version,
		SilenceUsage:      true,
		SilenceErrors:     true,
		PersistentPreRunE: a.connect,
	}
	root.SetFlagErrorFunc(explainFlagError)
	flags := root.PersistentFlags()
	flags.StringVar(&a.endpoint, "endpoint", cmp.Or(os.Getenv("TASKLET_ENDPOINT"), client.DefaultEndpoint), "the daemon's socket, or tcp://HOST:PORT; or set TASKLET_ENDPOINT")
	flags.StringVar(&a.tlsDir, "tls-dir", os.Getenv("TASKLET_TLS_DIR"), "a client's directory from 'taskctl certs', for TCP; or set TASKLET_TLS_DIR")
	flags.StringVar(&a.framework, "framework", "", `the tasks' framework (default "default"; for ps, top and stats, all)`)
	flags.VarP(&a.format, "output", "o", "table, wide, json or yaml")
	completeFlag(root, "output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
	completeFlag(root, "framework", a.completeFrameworks)
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Run tasks:", []*cobra.Command{
			a.runCommand(), a.applyCommand(), a.execCommand(), a.attachCommand(), a.cpCommand(), a.updateCommand(), a.signalCommand(), a.restartCommand(), a.killCommand(), a.waitCommand(),
		}},
		{"Watch tasks:", []*cobra.Command{a.psCommand(), a.topCommand(), a.describeCommand(), a.inspectCommand(), a.logsCommand(), a.statsCommand()}},
		{"The node:", []*cobra.Command{a.nodeCommand(), a.doctorCommand(), a.drainCommand(), a.reactivateCommand(), withPathArgument(certsCommand())}},
		{"Frameworks:", []*cobra.Command{a.frameworkCommand(), a.eventsCommand(), a.reconcileCommand()}},
		{"Volumes:", []*cobra.Command{a.volumeCommand(), a.reservationCommand()}},
		{"Images:", []*cobra.Command{a.imagesCommand(), a.pullCommand(), withPathArgument(a.importCommand()), a.rmiCommand(), a.loginCommand(), logoutCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, command := range group.commands {
			command.GroupID = group.title
		}
		root.AddCommand(group.commands...)
	}
	root.AddCommand(withPathArgument(manCommand()))
	root.AddCommand(dockerCommands()...)
	return root
}

// connect runs before each command. It makes the client, unless the command needs no daemon or
// makes its own.
func (a *app) connect(command *cobra.Command, _ []string) error {
	for _, arg := range os.Args {
		if !utf8.ValidString(arg) {
			return fmt.Errorf("the argument %.80q is not UTF-8, which the API needs; pass such bytes in a file", redact.Text(arg))
		}
	}
	if slices.Contains([]string{"certs", "logout", "man", cobra.ShellCompRequestCmd}, command.Name()) {
		return nil
	}
	if err := a.expandPaths(); err != nil || command.Name() == "doctor" {
		return err
	}
	// No daemon at all is soon reported; one that restarts is waited for.
	return a.dial(2 * time.Second)
}

func (a *app) dial(firstPatience time.Duration) (err error) {
	a.client, err = client.New(a.endpoint, client.Options{FirstPatience: firstPatience, Patience: 5 * time.Minute, TLSDir: a.tlsDir})
	return err
}

func (a *app) explain(err error) string { return explain(a.endpoint, err) }

// printError reports an error that does not end taskctl.
func (a *app) printError(err error) { fmt.Fprintln(os.Stderr, "taskctl:", a.explain(err)) }

// explain words an error so that it is safe to show.
func explain(endpoint string, err error) string { return redact.Text(describeError(endpoint, err)) }

// describeError turns gRPC's errors into a cause and a remedy. gRPC gives every failure to connect
// the same code, so only the message tells them apart.
func describeError(endpoint string, err error) string {
	s, isRPC := status.FromError(err)
	switch {
	case errors.Is(err, client.ErrNoCertificate):
		return text.Printable(err.Error()) + ", as --tls-dir"
	case !isRPC:
		return text.PrintableLines(strings.ReplaceAll(err.Error(), "\t", "  ")) // cobra's suggestions take several
	case s.Code() == codes.Unavailable && (strings.Contains(s.Message(), "connect: permission denied") || strings.Contains(s.Message(), "Access is denied")):
		return fmt.Sprintf("permission denied on %s; run taskctl as root or an administrator, or as the user of taskletd", endpoint)
	case s.Code() == codes.Unavailable && strings.Contains(s.Message(), "tls: "):
		_, cause, _ := strings.Cut(s.Message(), "tls: ")
		return fmt.Sprintf("TLS with %s failed: %s; --tls-dir must be a client's directory from the node's CA, and the node's certificate must name this host",
			endpoint, text.Printable(strings.TrimSuffix(cause, `"`)))
	case s.Code() == codes.Unavailable && strings.HasPrefix(s.Message(), "connection error"):
		return fmt.Sprintf("no daemon answers at %s; start taskletd, or set --endpoint. If it does not start, `taskctl doctor` says why", endpoint)
	case s.Code() == codes.Unimplemented && strings.HasPrefix(s.Message(), "unknown "):
		return "the daemon is older than this command; upgrade taskletd and restart it, which leaves the tasks running"
	case s.Code() == codes.FailedPrecondition && strings.HasSuffix(s.Message(), " is not running"):
		return text.Printable(s.Message()) + "; `taskctl describe` says why"
	default:
		return text.Printable(s.Message())
	}
}

// argCount checks the count of arguments, and shows the right usage.
func argCount(least, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return errors.New("usage: " + command.UseLine())
		}
		return nil
	}
}

func isUnavailable(err error) bool { return status.Code(err) == codes.Unavailable }
