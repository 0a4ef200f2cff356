package main

import (
	"context"

	"tasklet/runtime/hostreport"
	"tasklet/runtime/keeperlink"
)

func checkHost(_ context.Context, c config) []hostreport.Finding {
	check := hostreport.Check{Name: "keeper"}
	if keeperlink.CheckProgram(&check, c.Keeper) {
		check.OK("%s is installed", c.Keeper)
	}
	return check.Findings
}
