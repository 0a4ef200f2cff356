//go:build cover

package main

import "tasklet/cmd/internal/coverage"

func init() { go coverage.KeepSaving() }
