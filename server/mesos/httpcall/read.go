// Package httpcall has what Mesos's three HTTP APIs share: a call that is read within bounds, and an
// answer or a stream of events in the caller's encoding. It runs in tasklet-mesos and in taskletd, and
// touches only the request that it is given.
package httpcall

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"

	"google.golang.org/protobuf/proto"

	"tasklet/api/mesos/wire"
	"tasklet/server/intake"
)

// Reader bounds the memory that calls take, each and together.
type Reader struct {
	Budget    *intake.Budget
	BodyBytes int64
}

// Read decodes a call, whose memory is paid for by principal until release is called.
func (c Reader) Read(w http.ResponseWriter, r *http.Request, principal string, call proto.Message) (release func(), err error) {
	encoding, err := encodingOf(r)
	if err != nil {
		return nil, err
	}
	body, releaseBody, err := c.readBody(w, r, principal)
	if err != nil {
		return nil, fmt.Errorf("cannot read the call: %w", err)
	}
	defer releaseBody()

	size, err := encoding.Footprint(body, call, intake.MaxFootprint)
	if err != nil {
		return nil, fmt.Errorf("cannot read the call: %w", err)
	}
	release, err = c.Budget.Decode(r.Context(), principal, size)
	if err != nil {
		return nil, err
	}
	if err := encoding.Unmarshal(body, call); err != nil {
		release()
		return nil, fmt.Errorf("cannot read the call: %w", err)
	}
	return release, nil
}

func encodingOf(r *http.Request) (wire.Encoding, error) {
	given := r.Header.Get("Content-Type")
	mediaType, _, _ := mime.ParseMediaType(given)
	if encoding := wire.Encoding(mediaType); encoding == wire.JSON || encoding == wire.Protobuf {
		return encoding, nil
	}
	err := fmt.Errorf("the Content-Type must be %s or %s", wire.JSON, wire.Protobuf)
	if given == "" {
		return "", err
	}
	return "", Error{err, http.StatusUnsupportedMediaType}
}

// readBody reads the beginning before it asks for room. Some clients send even
// their smallest calls in chunks, with no length, and those must not wait.
func (c Reader) readBody(w http.ResponseWriter, r *http.Request, principal string) (body []byte, release func(), err error) {
	if r.ContentLength > c.BodyBytes {
		return nil, nil, c.tooLarge()
	}
	in := http.MaxBytesReader(w, r.Body, c.BodyBytes)
	beginning, err := io.ReadAll(io.LimitReader(in, intake.SmallBytes))
	if err != nil || len(beginning) < intake.SmallBytes {
		return beginning, func() {}, c.explain(err)
	}

	length := r.ContentLength
	if length < 0 {
		length = c.BodyBytes
	}
	release, err = c.Budget.Read(r.Context(), principal, length)
	if err != nil {
		return nil, nil, err
	}
	// With room to spare the buffer never grows, which would double it.
	whole := bytes.NewBuffer(make([]byte, 0, length+bytes.MinRead))
	whole.Write(beginning)
	if _, err := whole.ReadFrom(in); err != nil {
		release()
		return nil, nil, c.explain(err)
	}
	return whole.Bytes(), release, nil
}

func (c Reader) explain(err error) error {
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return c.tooLarge()
	}
	return err
}

func (c Reader) tooLarge() error {
	return Error{fmt.Errorf("a call may be at most %d bytes; split it", c.BodyBytes), http.StatusRequestEntityTooLarge}
}
