package main

import (
	"context"

	"tasklet/platform_linux/backend/hostcheck"
	"tasklet/runtime/hostreport"
)

func checkHost(ctx context.Context, c config) []hostreport.Finding {
	return append(hostcheck.Run(ctx, backendConfig(c)), hostcheck.DefaultUser(c.defaultUser)...)
}
