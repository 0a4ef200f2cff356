//go:build windows

package windows

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/Microsoft/go-winio"
	"github.com/Microsoft/hcsshim/cmd/containerd-shim-runhcs-v1/options"
	task "github.com/containerd/containerd/api/runtime/task/v2"
	events "github.com/containerd/containerd/api/services/ttrpc/events/v1"
	"github.com/containerd/ttrpc"
	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"tasklet/platform_windows/kernel/pipe"
)

// This file and fakeshimtasks_test.go stand in for containerd-shim-runhcs-v1 of hcsshim 0.15. They have its commands
// and its ttrpc service, and refuse what it refuses. Their containers are plain processes with no isolation.

const (
	// shimRole is the first of a shim's arguments.
	shimRole = "-namespace"

	typeAnnotation        = "io.kubernetes.cri.container-type"
	sandboxAnnotation     = "io.kubernetes.cri.sandbox-id"
	hostProcessAnnotation = "microsoft.com/hostprocess-container"
)

type shimFlags struct{ namespace, address, publishBinary, id, bundle string }

func (f shimFlags) pipe(id string) string {
	return `\\.\pipe\ProtectedPrefix\Administrators\containerd-shim-` + f.namespace + "-" + id + "-pipe"
}

func fakeShim() error {
	var f shimFlags
	flags := flag.NewFlagSet("shim", flag.ExitOnError)
	flags.StringVar(&f.namespace, "namespace", "", "")
	flags.StringVar(&f.address, "address", "", "")
	flags.StringVar(&f.publishBinary, "publish-binary", "", "")
	flags.StringVar(&f.id, "id", "", "")
	flags.StringVar(&f.bundle, "bundle", "", "")
	_ = flags.Parse(os.Args[1:])
	dir, _ := os.Getwd()
	dir = cmp.Or(f.bundle, dir)
	// A bundle is INSTANCE\data\OWNER\UNIT.
	hcs := instance{dir: filepath.Dir(filepath.Dir(filepath.Dir(dir)))}.fakeHCS()
	switch command := flags.Arg(0); {
	case f.namespace == "" || f.address == "" || f.publishBinary == "" || f.id == "":
		return errors.New("a required flag is missing")
	case command == "start":
		return f.start()
	case command == "serve":
		return f.serve(hcs)
	case command == "delete" && f.bundle != "":
		return hcs.Terminate(context.Background(), f.id)
	}
	return errors.New("no such command")
}

func readSpec(bundle string) (spec specs.Spec, err error) {
	err = json.Unmarshal([]byte(contents(filepath.Join(bundle, "config.json"))), &spec)
	return spec, err
}

func dialTTRPC(address string) (*ttrpc.Client, error) {
	conn, err := winio.DialPipe(address, nil)
	if err != nil {
		return nil, err
	}
	return ttrpc.NewClient(conn), nil
}

func (f shimFlags) start() error {
	spec, err := readSpec(".")
	if err != nil {
		return err
	}
	address := f.pipe(f.id)
	switch kind, sandbox := spec.Annotations[typeAnnotation], spec.Annotations[sandboxAnnotation]; {
	case kind == "container":
		address = f.pipe(sandbox)
		conn, err := dialTTRPC(address)
		if err != nil {
			return fmt.Errorf("no hosting shim: %w", err)
		}
		_ = conn.Close()
	case kind == "sandbox" && sandbox != f.id:
		return errors.New("a sandbox's ID must be in its annotation")
	default:
		if err := startServer(); err != nil {
			return err
		}
	}
	fmt.Print(address)
	return os.WriteFile("address", []byte(address), 0o600)
}

// startServer returns once the server has closed its output, which it does when it listens.
func startServer() error {
	said, output, err := os.Pipe()
	if err != nil {
		return err
	}
	server := exec.Command(self, append(os.Args[1:len(os.Args)-1], "serve")...)
	server.Stdin = os.Stdin
	server.Stdout = output
	err = server.Start()
	_ = output.Close()
	if complaint, _ := io.ReadAll(said); len(complaint) > 0 {
		return errors.New(string(complaint))
	}
	return err
}

func (f shimFlags) serve(hcs fakeHCS) error {
	input, _ := io.ReadAll(os.Stdin)
	var wrapped anypb.Any
	if proto.Unmarshal(input, &wrapped) != nil || wrapped.UnmarshalTo(&options.Options{}) != nil {
		return errors.New("no options on the standard input")
	}
	publisher, err := dialTTRPC(os.Getenv("TTRPC_ADDRESS"))
	if err != nil {
		return err
	}
	listener, err := pipe.Listen(f.pipe(f.id))
	if err != nil {
		return err
	}
	server, err := ttrpc.NewServer()
	if err != nil {
		return err
	}
	task.RegisterTTRPCTaskService(server, &shimTasks{id: f.id, hcs: hcs, events: events.NewTTRPCEventsClient(publisher), containers: map[string]*fakeContainer{}})
	_ = os.Stdout.Close()
	return server.Serve(context.Background(), listener)
}
