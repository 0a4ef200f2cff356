package keeper

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"

	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/keeperapi"
	"tasklet/runtime/record"
)

// maxBacklog is how many outcomes a daemon may leave unread. Past that it is
// cut off, and lists the units when it is back.
const maxBacklog = 8192

// session is one daemon's connection.
type session struct {
	keeper *Keeper
	conn   io.ReadWriteCloser
	ended  chan runtime.ID

	sending sync.Mutex
	encoder *json.Encoder

	mu       sync.Mutex
	reserved map[runtime.ID]map[int]Launcher // by PID
}

// Serve answers one daemon until it leaves and its requests are carried out.
func (k *Keeper) Serve(conn io.ReadWriteCloser) {
	s := &session{
		keeper:   k,
		conn:     conn,
		ended:    make(chan runtime.ID, maxBacklog),
		encoder:  json.NewEncoder(conn),
		reserved: map[runtime.ID]map[int]Launcher{},
	}
	k.mu.Lock()
	k.sessions[s] = true
	k.mu.Unlock()
	go func() {
		for id := range s.ended {
			s.send(keeperapi.Reply{Ended: id})
		}
	}()

	var requests sync.WaitGroup
	for decoder := json.NewDecoder(conn); ; {
		var req keeperapi.Request
		if decoder.Decode(&req) != nil {
			break
		}
		requests.Go(func() {
			answer := keeperapi.Reply{Seq: req.Seq}
			answer.SetError(s.handle(req, &answer))
			s.send(answer)
		})
	}
	_ = conn.Close()
	k.armDeadlines()
	requests.Wait()

	k.mu.Lock()
	delete(k.sessions, s)
	k.left.Broadcast()
	k.mu.Unlock()
	close(s.ended)
	for id := range s.reserved {
		s.discardReserved(id)
	}
}

func (s *session) handle(req keeperapi.Request, answer *keeperapi.Reply) (err error) {
	defer crashpoint.Around(crashpoint.ServeDaemon, string(req.Op))()
	k := s.keeper
	if req.Op != keeperapi.OpHello && req.Op != keeperapi.OpUpgrade && req.Op != keeperapi.OpIDs && !req.Unit.Valid() {
		return fmt.Errorf("%q of the invalid unit %q", req.Op, req.Unit)
	}
	switch req.Op {
	case keeperapi.OpHello:
		answer.Version = keeperapi.ProtocolVersion
	case keeperapi.OpUpgrade:
		err = k.upgrade(req.Program)
	case keeperapi.OpReserve:
		answer.PID, err = s.reserve(req.Unit)
	case keeperapi.OpStart:
		err = s.start(req)
	case keeperapi.OpAbort:
		err = k.abort(req.Unit, req.Reason)
		s.discardReserved(req.Unit)
	case keeperapi.OpAdopt:
		err = k.catchUp(req.Unit)
	case keeperapi.OpIDs:
		answer.IDs, err = k.table.Store.IDs()
	case keeperapi.OpMake:
		err = k.table.Store.Make(req.Unit)
	case keeperapi.OpGet:
		answer.Value, err = k.table.Store.Get(req.Unit, req.Key)
	case keeperapi.OpPut:
		err = k.table.Store.Put(req.Unit, req.Key, req.Value)
	case keeperapi.OpRemove:
		err = k.table.Store.Remove(req.Unit)
	default:
		err = fmt.Errorf("unknown operation %q", req.Op)
	}
	return err
}

func (s *session) reserve(id runtime.ID) (pid int, err error) {
	launcher, err := s.keeper.host.NewLauncher()
	if err != nil {
		return 0, err
	}
	if pid, err = launcher.Ready(); err != nil {
		launcher.Discard()
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// Requests are served at once, so an abort of this unit may have finished while
	// the launcher was starting. Nothing would then ever discard the launcher.
	if _, err := s.keeper.table.Outcome(id); !errors.Is(err, record.ErrNoValue) {
		launcher.Discard()
		return 0, cmp.Or(err, errors.New("the unit has ended"))
	}
	if s.reserved[id] == nil {
		s.reserved[id] = map[int]Launcher{}
	}
	s.reserved[id][pid] = launcher
	return pid, nil
}

// start uses only the very launcher that the request names: any other would run
// outside the workload.
func (s *session) start(req keeperapi.Request) error {
	s.mu.Lock()
	launcher := s.reserved[req.Unit][req.PID]
	delete(s.reserved[req.Unit], req.PID)
	s.mu.Unlock()
	defer s.discardReserved(req.Unit)
	if req.PID != 0 && launcher == nil {
		return s.keeper.abort(req.Unit, "its launcher was not reserved")
	}
	return s.keeper.start(req.Unit, req.Plan, launcher)
}

func (s *session) discardReserved(id runtime.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, launcher := range s.reserved[id] {
		launcher.Discard()
	}
	delete(s.reserved, id)
}

// announce never blocks.
func (s *session) announce(id runtime.ID) {
	select {
	case s.ended <- id:
	default:
		_ = s.conn.Close()
	}
}

func (s *session) send(r keeperapi.Reply) {
	s.sending.Lock()
	defer s.sending.Unlock()
	if s.encoder.Encode(r) != nil {
		_ = s.conn.Close()
	}
}
