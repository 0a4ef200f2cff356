//go:build linux

package launcher

import (
	"net"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/protocol/consoleapi"
	"tasklet/runtime/record"
)

// terminalTimeout is generous, since the runtime has sent the terminal before it exits.
const terminalTimeout = 5 * time.Second

// listenForTerminal makes the OCI runtime's --console-socket in the bundle, which is the working
// directory. Once the runtime has exited, passOn sends the terminal from there to the keeper.
// Both do nothing for a container without a terminal. The socket closes with our exit.
func listenForTerminal(c record.Container) (passOn func() error, err error) {
	if c.Console == nil || !c.Console.Terminal {
		return func() error { return nil }, nil
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: consoleapi.Terminal.Path(".")})
	if err != nil {
		return nil, err
	}
	return func() error {
		defer listener.Close()
		master, err := consoleapi.ReceiveTerminal(listener, time.Now().Add(terminalTimeout))
		if err != nil {
			return err
		}
		defer unix.Close(master)
		return consoleapi.RelayTerminal(".", master)
	}, nil
}
