//go:build linux

package services

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/stretchr/testify/require"

	"tasklet/e2e/testbed"
)

// nginx's writes are the lines of its access log, which it buffers until it stops.
type nginx struct{ dir string }

const nginxConfig = `daemon off;
worker_processes 2;
pid nginx.pid;
error_log stderr;
events {}
http {
	client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
	log_format numbers $args;
	access_log access.log numbers buffer=1m;
	server {
		listen 127.0.0.1:8080;
		return 200 %s;
	}
}
`

func (s *nginx) configure(n node, answer string) {
	require.NoError(n.t, os.WriteFile(s.dir+"/nginx.conf", fmt.Appendf(nil, nginxConfig, answer), 0o644))
}

func (s *nginx) prepare(n node, dir string) (argv, flags []string) {
	s.dir = dir
	s.configure(n, "first")
	// Each launch has another user, and both append to this.
	require.NoError(n.t, os.WriteFile(dir+"/access.log", nil, 0o666))
	require.NoError(n.t, os.Chmod(dir+"/access.log", 0o666))
	return []string{"nginx", "-e", "stderr", "-p", dir, "-c", "nginx.conf"}, []string{"--health-http", "8080/"}
}

// get uses a new connection, since a reload closes those that are idle.
func get(query string) (string, error) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://127.0.0.1:8080/?" + query)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("nginx says %s", response.Status)
	}
	return string(body), err
}

func (*nginx) connect(node) func(int) error {
	return func(number int) error {
		_, err := get(fmt.Sprint(number))
		return err
	}
}

func (s *nginx) reload(n node) {
	s.configure(n, "second")
	n.taskctl("signal", taskID, "HUP")
	testbed.Eventually(n.t, "nginx has reloaded", func() bool {
		answer, err := get("")
		require.NoError(n.t, err)
		return answer == "second"
	})
}

func (s *nginx) requireCleanStop(n node) { require.NoFileExists(n.t, s.dir+"/nginx.pid") }

func (s *nginx) requireWrites(n node, last int) {
	log, err := os.ReadFile(s.dir + "/access.log")
	require.NoError(n.t, err)
	logged := map[string]bool{}
	for line := range strings.FieldsSeq(string(log)) {
		logged[line] = true
	}
	for number := 1; number <= last; number++ {
		require.True(n.t, logged[fmt.Sprint(number)], "the request %d of %d is not in the log", number, last)
	}
}
