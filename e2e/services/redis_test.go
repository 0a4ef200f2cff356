//go:build linux

package services

import (
	"bufio"
	"fmt"
	"net"
	"strings"

	"github.com/stretchr/testify/require"
)

// redis saves only when it is told to stop, so a kill that does not wait for it loses everything.
type redis struct{}

// ballast is enough keys for a save to take a while.
const ballast = 300_000

func (*redis) prepare(_ node, dir string) (argv, flags []string) {
	return []string{"redis-server", "--bind", "127.0.0.1", "--dir", dir, "--save", "3600", "1"}, []string{"--health-cmd", "redis-cli ping | grep -q PONG"}
}

// dial returns a function that sends a command, and gives its one-line answer.
func (*redis) dial(n node) func(command string) (string, error) {
	conn, err := net.Dial("tcp", "127.0.0.1:6379")
	require.NoError(n.t, err)
	n.t.Cleanup(func() { _ = conn.Close() })
	answers := bufio.NewReader(conn)
	return func(command string) (string, error) {
		if _, err := fmt.Fprintf(conn, "%s\r\n", command); err != nil {
			return "", err
		}
		answer, err := answers.ReadString('\n')
		if strings.HasPrefix(answer, "-") {
			return "", fmt.Errorf("redis says %q", answer)
		}
		return strings.TrimSpace(answer), err
	}
}

func (r *redis) connect(n node) func(int) error {
	ask := r.dial(n)
	_, err := ask(fmt.Sprintf(`EVAL "for i=1,%d do redis.call('SET', 'ballast'..i, i) end return 1" 0`, ballast))
	require.NoError(n.t, err)
	return func(number int) error {
		_, err := ask(fmt.Sprintf("SETBIT writes %d 1", number))
		return err
	}
}

// reload has no effect to wait for, since Redis ignores SIGHUP. A shell would die of it.
func (*redis) reload(n node) { n.taskctl("signal", taskID, "HUP") }

func (*redis) requireCleanStop(n node) {
	require.Contains(n.t, n.taskctl("logs", taskID), "DB saved on disk")
}

func (r *redis) requireWrites(n node, last int) {
	count, err := r.dial(n)(fmt.Sprintf("BITCOUNT writes 1 %d BIT", last))
	require.NoError(n.t, err)
	require.Equal(n.t, fmt.Sprint(":", last), count)
}
