package fake

import (
	"context"
	"errors"

	"tasklet/runtime"
	"tasklet/runtime/wait"
)

// ErrClosed is the error of every call on a Runtime that has been closed.
var ErrClosed = errors.New("the runtime is closed")

// Method names a method of Runtime that can be intercepted.
type Method string

// The methods.
const (
	List        Method = "List"
	Inspect     Method = "Inspect"
	Create      Method = "Create"
	SetNotes    Method = "SetNotes"
	Start       Method = "Start"
	Stop        Method = "Stop"
	SetDeadline Method = "SetDeadline"
	Update      Method = "Update"
	Exec        Method = "Exec"
	Release     Method = "Release"
	Destroy     Method = "Destroy"
	OpenPod     Method = "OpenPod"
	Prepare     Method = "Prepare"
)

// Call is a call that is under way.
type Call struct {
	Method Method
	Unit   runtime.ID
	// Done is true once the call has taken effect.
	Done bool
}

// Interceptor is called before each call and, if that succeeds, after it. It may
// block, and its error becomes the call's. ctx also ends when the Runtime is closed.
type Interceptor func(ctx context.Context, call Call) error

// Intercept replaces the interceptor. nil removes it.
func (h *Host) Intercept(intercept Interceptor) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.intercept = intercept
}

// Fail sets an interceptor by which a method fails before it has any effect.
func (h *Host) Fail(method Method, err error) (repair func()) {
	h.Intercept(func(_ context.Context, call Call) error {
		if call.Method == method && !call.Done {
			return err
		}
		return nil
	})
	return func() { h.Intercept(nil) }
}

// Hold sets an interceptor by which a method waits before it has any effect.
func (h *Host) Hold(method Method) (release func()) {
	released := make(chan struct{})
	h.Intercept(func(ctx context.Context, call Call) error {
		if call.Method == method && !call.Done {
			return wait.Closed(ctx, released)
		}
		return nil
	})
	return func() { close(released) }
}

// call runs effect between the two calls of the interceptor.
func (r *Runtime) call(ctx context.Context, method Method, id runtime.ID, effect func() error) error {
	if err := r.intercept(ctx, Call{Method: method, Unit: id}); err != nil {
		return err
	}
	if err := effect(); err != nil {
		return err
	}
	return r.intercept(ctx, Call{Method: method, Unit: id, Done: true})
}

// callLocked is call for an effect that needs the host's lock throughout.
func (r *Runtime) callLocked(ctx context.Context, method Method, id runtime.ID, effect func() error) error {
	return r.call(ctx, method, id, func() error {
		r.host.mu.Lock()
		defer r.host.mu.Unlock()
		return effect()
	})
}

func (r *Runtime) intercept(ctx context.Context, call Call) error {
	r.host.mu.Lock()
	intercept := r.host.intercept
	r.host.mu.Unlock()
	var err error
	if intercept != nil && r.open.Err() == nil {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(r.open, cancel)()
		err = intercept(ctx, call)
	}
	if r.open.Err() != nil {
		return ErrClosed
	}
	return err
}
