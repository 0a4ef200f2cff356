package httpcall

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"mime"
	"net/http"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"tasklet/api/footprint"
	"tasklet/api/mesos/recordio"
	"tasklet/api/mesos/wire"
	"tasklet/server/intake"
)

// Error is an error with its own HTTP status.
type Error struct {
	Cause error
	Code  int
}

func (e Error) Error() string { return e.Cause.Error() }

// Refuse answers with an error. Its status is 400 unless it calls for another.
func Refuse(w http.ResponseWriter, err error) {
	text := err.Error()
	if fromNode, ok := status.FromError(err); ok {
		text = fromNode.Message()
	}
	http.Error(w, fmt.Sprintf("%.1000s", text), codeOf(err))
}

func codeOf(err error) int {
	if given, ok := errors.AsType[Error](err); ok {
		return given.Code
	}
	switch code := status.Code(err); {
	case errors.Is(err, intake.ErrBusy), code == codes.Unavailable, code == codes.DeadlineExceeded:
		return http.StatusServiceUnavailable
	case errors.Is(err, footprint.ErrTooLarge):
		return http.StatusRequestEntityTooLarge
	case code == codes.PermissionDenied:
		return http.StatusForbidden
	case code == codes.NotFound:
		return http.StatusNotFound
	default:
		return http.StatusBadRequest
	}
}

// Stream sends each event that next returns, at once, until that fails or the reader is too slow.
func Stream[Event proto.Message](w http.ResponseWriter, r *http.Request, encoding wire.Encoding, timeout time.Duration, next func() (Event, error)) {
	w.Header().Set("Content-Type", string(encoding))
	for control := http.NewResponseController(w); ; {
		event, ended := next()
		// The server's write timeout is for a whole response, and this one has no end. So each
		// event gets a deadline of its own, as does the chunk that closes the stream.
		_ = control.SetWriteDeadline(time.Now().Add(timeout))
		if ended != nil {
			return
		}
		record, err := encoding.Marshal(event)
		if err == nil {
			err = recordio.Write(w, record)
		}
		if err == nil {
			err = control.Flush()
		}
		if err != nil {
			slog.Warn("cannot send a subscriber its events", "address", r.RemoteAddr, "error", err)
			return
		}
	}
}

// Negotiate picks the encoding of the answer. It prefers JSON where both will do, as Mesos does.
func Negotiate(r *http.Request) (wire.Encoding, error) {
	accept := strings.Join(r.Header.Values("Accept"), ",")
	allowed := map[string]bool{}
	for entry := range strings.SplitSeq(cmp.Or(accept, "*/*"), ",") {
		mediaRange, parameters, _ := mime.ParseMediaType(entry)
		quality, _ := strconv.ParseFloat(cmp.Or(parameters["q"], "1"), 64)
		allowed[mediaRange] = quality > 0
	}
	for _, encoding := range []wire.Encoding{wire.JSON, wire.Protobuf} {
		for _, mediaRange := range []string{string(encoding), "application/*", "*/*"} {
			if ok, named := allowed[mediaRange]; ok {
				return encoding, nil
			} else if named {
				break
			}
		}
	}
	return "", Error{fmt.Errorf("the header Accept must allow %s or %s", wire.JSON, wire.Protobuf), http.StatusNotAcceptable}
}
