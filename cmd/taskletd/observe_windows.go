package main

import "net"

// listenDebug has no default here: no HTTP client speaks to a named pipe.
func listenDebug(string) (net.Listener, error) { return nil, nil }
