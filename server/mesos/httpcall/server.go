package httpcall

import (
	"log/slog"
	"net/http"
	"time"
)

// Limits bound what clients can cost.
type Limits struct {
	Connections int
	// Header is for a request's head, Read for all of it, and Write for a response or one event.
	Header, Read, Write time.Duration
}

// NewServer speaks only HTTP/1.1, so that to bound connections is to bound requests. Give it listeners from LimitHeads.
func NewServer(handler http.Handler, limits Limits) *http.Server {
	server := &http.Server{
		Handler: handler, Protocols: &http.Protocols{}, MaxHeaderBytes: maxHeadBytes, ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
		ReadHeaderTimeout: limits.Header, ReadTimeout: limits.Read, WriteTimeout: limits.Write,
		IdleTimeout: -1, // Zero would mean the same as ReadTimeout.
		ConnState:   newConnections(limits.Connections).change,
	}
	server.Protocols.SetHTTP1(true)
	return server
}
