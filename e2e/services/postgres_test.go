//go:build linux

package services

import (
	"bufio"
	"fmt"
	"os/exec"
	"strings"

	"github.com/stretchr/testify/require"

	"tasklet/e2e/testbed"
	"tasklet/runtime/conformance/transcript"
)

// postgres commits asynchronously, so a stop that is not clean loses its last writes.
type postgres struct{ data string }

func (p *postgres) prepare(n node, dir string) (argv, flags []string) {
	// initdb refuses both root and a user that has no name.
	n.run("--id", "initdb", "initdb", "--no-sync", "--locale=C", "--auth=trust", "--username=test", "data")
	// PostgreSQL wants its files to be its user's, so from here on that is always the same one.
	p.data = dir + "/data"
	transcript.Success(n.t, exec.Command("mv", n.inspect("initdb").Sandbox+"/data", p.data))
	transcript.Success(n.t, exec.Command("chown", "-R", "65534:65534", p.data))
	argv = []string{"postgres", "-D", p.data, "-k", dir, "-h", "127.0.0.1", "-c", "synchronous_commit=off", "-c", "shared_buffers=32MB"}
	return argv, []string{"--user", "nobody", "--health-cmd", "pg_isready -q -h 127.0.0.1 -U test -d postgres"}
}

func psql(n node, args ...string) *exec.Cmd {
	return exec.CommandContext(n.Ctx, "psql", append([]string{"-XAtq", "-h", "127.0.0.1", "-U", "test", "-v", "ON_ERROR_STOP=1", "postgres"}, args...)...)
}

func query(n node, sql string) string {
	return strings.TrimSpace(transcript.Success(n.t, psql(n, "-c", sql)))
}

func (*postgres) connect(n node) func(int) error {
	query(n, "CREATE TABLE writes (number int PRIMARY KEY)")
	client := psql(n)
	input, err := client.StdinPipe()
	require.NoError(n.t, err)
	output, err := client.StdoutPipe()
	require.NoError(n.t, err)
	require.NoError(n.t, client.Start())
	n.t.Cleanup(func() { _, _ = input.Close(), client.Wait() })
	answers := bufio.NewReader(output)
	return func(number int) error {
		if _, err := fmt.Fprintf(input, "INSERT INTO writes VALUES (%d) RETURNING number;\n", number); err != nil {
			return err
		}
		_, err := answers.ReadString('\n')
		return err
	}
}

func (*postgres) reload(n node) {
	query(n, "ALTER SYSTEM SET work_mem = '7MB'")
	require.NotEqual(n.t, "7MB", query(n, "SHOW work_mem"))
	n.taskctl("signal", taskID, "HUP")
	testbed.Eventually(n.t, "PostgreSQL has reloaded", func() bool { return query(n, "SHOW work_mem") == "7MB" })
}

func (p *postgres) requireCleanStop(n node) {
	require.Regexp(n.t, `cluster state: +shut down\n`, transcript.Success(n.t, exec.Command("pg_controldata", p.data)))
}

func (*postgres) requireWrites(n node, last int) {
	require.Equal(n.t, fmt.Sprint(last), query(n, fmt.Sprint("SELECT count(*) FROM writes WHERE number <= ", last)))
}
