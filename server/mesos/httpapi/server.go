// Package httpapi serves the Mesos v1 scheduler and operator APIs, and the endpoints that Mesos's tools
// read. It runs in tasklet-mesos. It authenticates, bounds and decodes each request, and then calls the
// master; it touches only its clients' connections.
package httpapi

import (
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"slices"
	"time"

	"tasklet/api/mesos/wire"
	"tasklet/server/intake"
	"tasklet/server/mesos/httpcall"
	"tasklet/server/mesos/master"
)

// Limits bound what clients can cost.
type Limits struct {
	httpcall.Limits
	BodyBytes int64
}

// DefaultLimits are listed in docs/reference/mesos.md.
var DefaultLimits = Limits{
	BodyBytes: intake.MaxBytes,
	Limits:    httpcall.Limits{Connections: 2048, Header: 10 * time.Second, Read: 30 * time.Second, Write: 30 * time.Second},
}

// Config describes a server.
type Config struct {
	// Lead returns this shim's master if it leads, and the HOST:PORT of the shim that does, if any is known.
	Lead func() (*master.Master, string)
	// AgentPorts has the port on which each node's own endpoints are served, in the order of the nodes.
	AgentPorts []int
	// Credentials is nil for no authentication.
	Credentials Credentials
	Limits      Limits
	// Version is tasklet's, and Flags are the shim's as they are in force.
	Version string
	Flags   map[string]string

	reader   httpcall.Reader
	refusals *refusalLog
}

// request is one that has been authenticated.
type request struct {
	*http.Request
	// principal is empty only if there is no authentication, or the endpoint is public.
	principal string
	// master is nil for a public endpoint.
	master *master.Master
}

// A handler returns an error only if it has written nothing, so that a status can still be sent.
type handler func(http.ResponseWriter, request) error

// NewServer returns one server for the shim's own port and for the agents'.
func NewServer(c Config) *http.Server {
	c.reader = httpcall.Reader{Budget: intake.NewBudget(), BodyBytes: c.Limits.BodyBytes}
	c.refusals = &refusalLog{}
	own := c.masterRoutes()
	agents := c.agentRoutes()
	return httpcall.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if c.agentOf(r) < 0 {
			own.ServeHTTP(w, r)
		} else {
			agents.ServeHTTP(w, r)
		}
	}), c.Limits.Limits)
}

// agentOf is the index of the node whose port a request came to, or -1.
func (c Config) agentOf(r *http.Request) int {
	if local, isTCP := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr); isTCP {
		return slices.Index(c.AgentPorts, local.Port)
	}
	return -1
}

func (c Config) masterRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	for _, prefix := range []string{"", "/master"} {
		mux.Handle("POST "+prefix+wire.Path, c.private(c.serveScheduler))
		mux.Handle("POST "+prefix+"/api/v1", c.private(c.serveOperator))
		mux.Handle("POST "+prefix+"/teardown", c.private(serveTeardown))
		mux.Handle("GET "+prefix+"/health", c.public(serveHealth))
		mux.Handle(prefix+"/redirect", c.public(c.serveRedirect))
		for name, serve := range stateEndpoints {
			mux.Handle("GET "+prefix+name, c.private(serve))
			mux.Handle("GET "+prefix+name+".json", c.private(serve))
		}
	}
	mux.Handle("GET /metrics/snapshot", c.private(func(w http.ResponseWriter, r request) error { return writeJSON(w, r.master.Metrics(r.principal)) }))
	mux.Handle("GET /version", c.public(c.serveVersion))
	mux.Handle("GET /{$}", c.public(c.serveIndex))
	return mux
}

func serveHealth(http.ResponseWriter, request) error { return nil }

func (c Config) serveVersion(w http.ResponseWriter, _ request) error {
	return writeJSON(w, map[string]string{"version": master.MesosVersion, "tasklet_version": c.Version})
}

// serveIndex stands where Mesos has its web page. Some libraries ask for it to find out whether a master is up, and leads.
func (c Config) serveIndex(w http.ResponseWriter, r request) error {
	if m, _ := c.Lead(); m == nil {
		return c.redirect(w, r.Request, "/")
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = w.Write([]byte("This is tasklet-mesos, which has no web page. Its state is at /master/state.\n"))
	return nil
}

func (c Config) serveRedirect(w http.ResponseWriter, r request) error {
	return c.redirect(w, r.Request, "")
}

// redirect sends a client to the leader. As in Mesos the location has no scheme, so the client keeps its own.
func (c Config) redirect(w http.ResponseWriter, r *http.Request, path string) error {
	_, leader := c.Lead()
	if leader == "" || c.agentOf(r) >= 0 {
		return httpcall.Error{Cause: errors.New("this shim does not lead; ask /redirect for the one that does, or try again"), Code: http.StatusServiceUnavailable}
	}
	w.Header().Set("Location", "//"+leader+path)
	w.WriteHeader(http.StatusTemporaryRedirect)
	return nil
}

func (c Config) public(next handler) http.Handler { return c.authenticate(true, next) }

// private is for an endpoint that needs credentials, and that only the leader serves.
func (c Config) private(next handler) http.Handler {
	return c.authenticate(false, func(w http.ResponseWriter, r request) error {
		if r.master, _ = c.Lead(); r.master == nil {
			return c.redirect(w, r.Request, r.URL.RequestURI())
		}
		return next(w, r)
	})
}

// authenticate lets a request with no credentials through only to what is public, and one with
// wrong credentials to nothing.
func (c Config) authenticate(public bool, next handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		principal, secret, given := r.BasicAuth()
		var err error
		switch {
		case c.Credentials == nil && r.Header.Get("Origin") != "":
			// Or any page in a browser on this host could run commands.
			http.Error(w, "without authentication, requests from web pages are refused", http.StatusForbidden)
		case c.Credentials == nil:
			err = next(w, request{Request: r})
		case given && c.Credentials.allow(principal, secret):
			err = next(w, request{Request: r, principal: principal})
		case !given && public:
			w.Header().Set("Connection", "close") // Only an authenticated client may keep a connection.
			err = next(w, request{Request: r})
		default:
			w.Header().Set("Connection", "close")
			w.Header().Set("WWW-Authenticate", `Basic realm="mesos"`)
			message := "give a principal and its secret, by basic authentication"
			if given {
				message = "the principal or its secret is wrong; both must be in the master's --credentials file"
				c.refusals.log(r, principal)
			}
			http.Error(w, message, http.StatusUnauthorized)
		}
		if err != nil {
			httpcall.Refuse(w, err)
		}
	})
}

// writeJSON never fails, since a client that has left cannot be told.
func writeJSON[Body any](w http.ResponseWriter, body Body) error {
	w.Header().Set("Content-Type", string(wire.JSON))
	_ = json.NewEncoder(w).Encode(body)
	return nil
}
