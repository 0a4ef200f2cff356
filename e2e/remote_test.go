//go:build linux

package e2e

import (
	"crypto/tls"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/api/mtls"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
)

// pki is a folder that `taskctl certs` made.
type pki string

func newPKI(t *testing.T) pki {
	dir := filepath.Join(t.TempDir(), "pki")
	output, err := exec.Command(filepath.Join(testbed.Bin, "taskctl"), "certs", dir, "--node", "127.0.0.1", "--client", "admin").CombinedOutput()
	require.NoError(t, err, "%s", output)
	return pki(dir)
}

func (p pki) node() string  { return filepath.Join(string(p), "nodes", "127.0.0.1") }
func (p pki) admin() string { return filepath.Join(string(p), "clients", "admin") }

func newRemoteNode(t *testing.T, flags ...string) (n node, own pki, address string) {
	own = newPKI(t)
	n = newNode(t, append(flags, "--listen", "127.0.0.1:0", "--tls-dir", own.node())...)
	return n, own, remoteAddress(n)
}

// remoteAddress is new after each restart.
func remoteAddress(n node) string {
	all := regexp.MustCompile(`mutual TLS" address=(\S+)`).FindAllStringSubmatch(n.Log(), -1)
	return all[len(all)-1][1]
}

func tlsOf(t *testing.T, dir string) *tls.Config {
	identity, err := mtls.Load(dir)
	require.NoError(t, err)
	return identity.ClientConfig()
}

func dialRemote(t *testing.T, address string, creds credentials.TransportCredentials) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(creds), grpc.WithNoProxy())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestRemoteClientsNeedACertificateOfTheCA(t *testing.T) {
	n, own, address := newRemoteNode(t)
	require.Equal(t, "hello\n", n.ok("--endpoint", "tcp://"+address, "--tls-dir", own.admin(), "run", "--", "echo", "hello"))

	trusting := func(config *tls.Config) credentials.TransportCredentials {
		config.RootCAs = tlsOf(t, own.admin()).RootCAs
		return credentials.NewTLS(config)
	}
	for name, creds := range map[string]credentials.TransportCredentials{
		"no TLS":               insecure.NewCredentials(),
		"no certificate":       trusting(&tls.Config{}),
		"another CA":           trusting(tlsOf(t, newPKI(t).admin())),
		"a node's certificate": trusting(tlsOf(t, own.node())),
	} {
		_, err := pb.NewTaskServiceClient(dialRemote(t, address, creds)).LaunchTask(n.Ctx, request("refused", forever))
		require.Equal(t, codes.Unavailable, status.Code(err), name)
	}
	_, err := n.GetTask(n.Ctx, &pb.GetTaskRequest{Task: &pb.TaskRef{TaskId: "refused"}})
	require.Equal(t, codes.NotFound, status.Code(err))

	admin := dialRemote(t, address, trusting(tlsOf(t, own.admin())))
	_, err = pb.NewTaskServiceClient(admin).GetNode(n.Ctx, &pb.GetNodeRequest{})
	require.NoError(t, err)
	_, err = cri.NewRuntimeServiceClient(admin).Version(n.Ctx, &cri.VersionRequest{})
	require.Equal(t, codes.Unimplemented, status.Code(err), "CRI stays on the local socket")

	require.Contains(t, n.taskctl("--endpoint", "tcp://"+address, "node").stderr, "needs a client certificate")
	require.Contains(t, n.taskctl("--endpoint", "tcp://"+address, "--tls-dir", newPKI(t).admin(), "node").stderr, "unknown authority")
}

func TestRemoteCertificatesAreReloaded(t *testing.T) {
	n, old, address := newRemoteNode(t)
	works := func(p pki) bool {
		_, err := pb.NewTaskServiceClient(dialRemote(t, address, credentials.NewTLS(tlsOf(t, p.admin())))).GetNode(n.Ctx, &pb.GetNodeRequest{})
		return err == nil
	}
	next := newPKI(t)
	install := func(file string) {
		require.NoError(t, os.Rename(filepath.Join(next.node(), file), filepath.Join(old.node(), file)))
	}
	require.False(t, works(next))
	install(mtls.KeyFile)
	require.True(t, works(old), "half a renewal leaves the old files in use")
	install(mtls.CertificateFile)
	install(mtls.AuthorityFile)
	require.True(t, works(next))
	require.False(t, works(old))
}

func TestRemoteSilentClientIsDropped(t *testing.T) {
	_, _, address := newRemoteNode(t)
	conn, err := net.Dial("tcp", address)
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(100*time.Second))) // gRPC alone waits for 120
	got, err := io.ReadAll(conn)
	require.NoError(t, err)
	require.Empty(t, got)
}

func TestRemoteSettingsAreChecked(t *testing.T) {
	n := newNode(t)
	for want, args := range map[string][]string{
		"listen needs tls-dir":         {"--listen", "127.0.0.1:0"},
		"give an address and a port":   {"--listen", "5051", "--tls-dir", n.Dir},
		"cannot read the policy":       {"--policy", filepath.Join(n.Dir, "absent")},
		"cannot use the TLS directory": {"--listen", "127.0.0.1:0", "--tls-dir", n.Dir},
	} {
		output, err := n.Command(append(args, "--print-config")...).CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(output), want)
	}
	dir := filepath.Join(n.Dir, "pki")
	require.Contains(t, n.taskctl("certs", dir, "--client", "../x").stderr, "only letters")
	require.Contains(t, n.taskctl("certs", dir, "--node", "node1:5051").stderr, "without a scheme or a port")
	require.NoDirExists(t, dir)

	n.ok("certs", dir, "--client", "one")
	authority, err := os.ReadFile(filepath.Join(dir, mtls.AuthorityFile))
	require.NoError(t, err)
	n.ok("certs", dir, "--client", "two")
	trusted, err := os.ReadFile(filepath.Join(dir, "clients", "two", mtls.AuthorityFile))
	require.NoError(t, err)
	require.Equal(t, authority, trusted, "the CA is made once")
}
