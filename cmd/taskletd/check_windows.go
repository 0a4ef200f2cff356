package main

import (
	"context"

	"tasklet/runtime/finding"
	"tasklet/runtime/keeper"
)

func checkHost(_ context.Context, c config) []finding.Finding {
	check := finding.Check{Name: "keeper"}
	if keeper.CheckProgram(&check, c.Keeper) {
		check.OK("%s is installed", c.Keeper)
	}
	return check.Findings
}
