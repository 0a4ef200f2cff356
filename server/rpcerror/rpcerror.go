// Package rpcerror gives the runtime's errors their gRPC codes. It runs in
// taskletd, for the agent and both APIs, and does no I/O.
package rpcerror

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"tasklet/runtime"
	"tasklet/runtime/images"
)

// From turns an error into a gRPC status. It leaves nil and a status as they are.
func From(err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	code := codes.Unknown
	switch {
	case errors.Is(err, runtime.ErrRefused):
		code = codes.InvalidArgument
	case errors.Is(err, runtime.ErrNotFound), errors.Is(err, images.ErrNotFound):
		code = codes.NotFound
	case errors.Is(err, images.ErrNoRoom):
		code = codes.ResourceExhausted
	case errors.Is(err, runtime.ErrNotRunning):
		code = codes.FailedPrecondition
	case errors.Is(err, context.DeadlineExceeded):
		code = codes.DeadlineExceeded
	case errors.Is(err, context.Canceled):
		code = codes.Canceled
	}
	return status.Error(code, strings.ToValidUTF8(err.Error(), "?"))
}
