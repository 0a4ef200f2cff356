package main

import (
	"context"
	"encoding/json"
	"io"

	"tasklet/runtime/hostreport"
)

// printReport is the host's half of `taskctl doctor`. It is here so that the
// checks have the daemon's own settings and code.
func printReport(ctx context.Context, out io.Writer, c config) error {
	return json.NewEncoder(out).Encode(hostreport.Report{Version: hostreport.Version, Socket: c.Socket, Findings: checkHost(ctx, c)})
}
