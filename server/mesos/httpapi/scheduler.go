package httpapi

import (
	"errors"
	"fmt"
	"net/http"

	mesos "tasklet/api/mesos/v1"
	"tasklet/api/mesos/wire"
	"tasklet/server/mesos/httpcall"
	"tasklet/server/mesos/master"
)

// serveScheduler handles one call of a scheduler.
func (c Config) serveScheduler(w http.ResponseWriter, r request) error {
	call := &mesos.Call{}
	release, err := c.reader.Read(w, r.Request, r.principal, call)
	if err != nil {
		return err
	}
	defer release()
	if err := master.Check(call); err != nil {
		return err
	}
	if err := setPrincipal(call.GetSubscribe().GetFrameworkInfo(), r.principal); err != nil {
		return err
	}
	if err := setPrincipal(call.GetUpdateFramework().GetFrameworkInfo(), r.principal); err != nil {
		return err
	}
	if call.GetType() == mesos.Call_SUBSCRIBE {
		return c.subscribe(w, r, call.GetSubscribe(), release)
	}
	err = r.master.Call(r.Context(), master.Caller{Principal: r.principal, StreamID: r.Header.Get(wire.StreamIDHeader)}, call)
	if errors.Is(err, master.ErrNotSubscribed) {
		return httpcall.Error{Cause: err, Code: http.StatusForbidden}
	} else if err == nil && call.GetType() != mesos.Call_UPDATE_FRAMEWORK {
		w.WriteHeader(http.StatusAccepted)
	}
	return err
}

// setPrincipal makes a framework's principal the one that was authenticated.
func setPrincipal(info *mesos.FrameworkInfo, principal string) error {
	if info == nil || principal == "" {
		return nil
	} else if claimed := info.GetPrincipal(); claimed != "" && claimed != principal {
		return fmt.Errorf("framework_info.principal is %.80q, but the request is authenticated as %q", claimed, principal)
	}
	info.Principal = &principal
	return nil
}

// subscribe calls release when it is done with the call, which the stream long outlives.
func (c Config) subscribe(w http.ResponseWriter, r request, call *mesos.Call_Subscribe, release func()) error {
	encoding, err := httpcall.Negotiate(r.Request)
	if err != nil {
		return err
	} else if r.Header.Values(wire.StreamIDHeader) != nil {
		return fmt.Errorf("a SUBSCRIBE must not have the header %s", wire.StreamIDHeader)
	}
	stream, err := r.master.Subscribe(call)
	release()
	if errors.Is(err, master.ErrRecovering) {
		return httpcall.Error{Cause: err, Code: http.StatusServiceUnavailable}
	} else if err != nil {
		return err
	}
	defer stream.Close()
	w.Header().Set(wire.StreamIDHeader, stream.ID)
	httpcall.Stream(w, r.Request, encoding, c.Limits.Write, func() (*mesos.Event, error) { return stream.Next(r.Context()) })
	return nil
}
