//go:build windows

// Package bootstrap is how taskletd starts and finds the keeper. Both processes link it.
package bootstrap

import (
	"tasklet/platform_windows/kernel/object"
	"tasklet/platform_windows/kernel/pipe"
)

// Role is the first argument that makes the keeper's program call Main. It also names the keeper's lock.
const Role = "keep"

// Pipe is the keeper's.
func Pipe(instance object.Instance) string { return pipe.Private(instance, "keeper") }
