// Package scheduler is a small client of the Mesos v1 scheduler API. It runs in a framework's own
// program and in our tests, and touches only the master's URL.
package scheduler

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"

	"tasklet/api/mesos/recordio"
	mesos "tasklet/api/mesos/v1"
	"tasklet/api/mesos/wire"
)

// These leave room for one event with the offers of 10,000 agents.
const (
	maxEventBytes     = 32 << 20
	maxEventFootprint = 128 << 20
)

// Master is where a framework subscribes.
type Master struct {
	// URL is such as http://127.0.0.1:5050.
	URL               string
	Principal, Secret string
	// Encoding is protobuf unless it is set.
	Encoding wire.Encoding
	// HTTP is http.DefaultClient unless it is set.
	HTTP *http.Client
}

// StatusError is a refusal.
type StatusError struct {
	Code    int
	Message string
}

func (e *StatusError) Error() string { return fmt.Sprintf("HTTP %d: %s", e.Code, e.Message) }

// Session is one subscription. Next is for one goroutine; Call is for any.
type Session struct {
	FrameworkID *mesos.ID
	StreamID    string
	master      Master
	body        io.Closer
	records     *recordio.Reader
}

// Subscribe returns once the framework is subscribed. The session ends with ctx.
func (m Master) Subscribe(ctx context.Context, request *mesos.Call_Subscribe) (*Session, error) {
	m.Encoding = cmp.Or(m.Encoding, wire.Protobuf)
	m.HTTP = cmp.Or(m.HTTP, http.DefaultClient)
	response, err := m.post(ctx, "", &mesos.Call{Type: mesos.Call_SUBSCRIBE.Enum(), FrameworkId: request.GetFrameworkInfo().GetId(), Subscribe: request})
	if err != nil {
		return nil, err
	}
	s := &Session{StreamID: response.Header.Get(wire.StreamIDHeader), master: m, body: response.Body, records: recordio.NewReader(response.Body, maxEventBytes)}
	first, err := s.Next()
	if err == nil && first.GetSubscribed() == nil {
		err = fmt.Errorf("the subscription was refused: %s", first.GetError().GetMessage())
	}
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	s.FrameworkID = first.GetSubscribed().GetFrameworkId()
	return s, nil
}

// Next waits for an event.
func (s *Session) Next() (*mesos.Event, error) {
	record, err := s.records.Read()
	if err != nil {
		return nil, err
	}
	event := &mesos.Event{}
	if _, err := s.master.Encoding.Footprint(record, event, maxEventFootprint); err != nil {
		return nil, fmt.Errorf("cannot read an event: %w", err)
	}
	return event, s.master.Encoding.Unmarshal(record, event)
}

// Call fills in the framework's ID.
func (s *Session) Call(ctx context.Context, call *mesos.Call) error {
	call.FrameworkId = s.FrameworkID
	response, err := s.master.post(ctx, s.StreamID, call)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// Acknowledge does nothing for an update that needs no acknowledgement.
func (s *Session) Acknowledge(ctx context.Context, status *mesos.TaskStatus) error {
	if status.GetUuid() == nil {
		return nil
	}
	return s.Call(ctx, &mesos.Call{Type: mesos.Call_ACKNOWLEDGE.Enum(),
		Acknowledge: &mesos.Call_Acknowledge{AgentId: status.GetAgentId(), TaskId: status.GetTaskId(), Uuid: status.GetUuid()}})
}

// Launch accepts an offer, and wants what the tasks leave of it to be offered again at once.
func (s *Session) Launch(ctx context.Context, offer *mesos.Offer, tasks ...*mesos.TaskInfo) error {
	return s.Call(ctx, &mesos.Call{Type: mesos.Call_ACCEPT.Enum(), Accept: &mesos.Call_Accept{
		OfferIds:   []*mesos.ID{offer.GetId()},
		Operations: []*mesos.Offer_Operation{{Type: mesos.Offer_Operation_LAUNCH.Enum(), Launch: &mesos.Offer_Operation_Launch{TaskInfos: tasks}}},
		Filters:    &mesos.Filters{RefuseSeconds: new(0.0)},
	}})
}

// Close starts the framework's failover timeout.
func (s *Session) Close() error { return s.body.Close() }

func (m Master) post(ctx context.Context, streamID string, call *mesos.Call) (*http.Response, error) {
	body, err := m.Encoding.Marshal(call)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, m.URL+wire.Path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", string(m.Encoding))
	request.Header.Set("Accept", string(m.Encoding))
	if streamID != "" {
		request.Header.Set(wire.StreamIDHeader, streamID)
	}
	if m.Principal != "" {
		request.SetBasicAuth(m.Principal, m.Secret)
	}
	response, err := m.HTTP.Do(request)
	if err != nil || response.StatusCode == http.StatusOK || response.StatusCode == http.StatusAccepted {
		return response, err
	}
	defer response.Body.Close()
	message, _ := io.ReadAll(io.LimitReader(response.Body, 4096))
	return nil, &StatusError{response.StatusCode, string(bytes.TrimSpace(message))}
}
