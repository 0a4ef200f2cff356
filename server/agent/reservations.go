package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
	"tasklet/server/model"
	"tasklet/server/resources"
)

// Reservations sets resources aside for Mesos roles. They are in one file, since they outlive reboots.
// Admission needs no code for them: the node's total has each reservation under a name of its own.
type Reservations struct {
	*core
	admission *admission
	named     *Volumes
	// configured is all that the node has.
	configured resources.List

	// writeMu orders the changes. state changes only under both it and mu.
	writeMu sync.Mutex
	state   model.Reservations
}

func (r *Reservations) file() string { return filepath.Join(r.config.DataDir, "reservations.json") }

// restore reads the file. One that is damaged is kept under another name, for an operator to mend.
func (r *Reservations) restore() error {
	text, err := os.ReadFile(r.file())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot read the reservations: %w", err)
	}
	state, err := model.DecodeReservations(text)
	if err != nil {
		slog.Error("the reservations are damaged; only those of live tasks are kept, and every volume's files", "file", r.file()+".damaged", "error", err)
		_ = os.Rename(r.file(), r.file()+".damaged")
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.show(state)
	return nil
}

// coverLiveTasks takes back what tasks still use of reservations that were lost. The caller must hold mu.
func (r *Reservations) coverLiveTasks() {
	state := r.state
	state.Reserved = resources.Add(state.Reserved, r.admission.table.live.used().Reserved().Minus(state.Reserved)).NonEmpty()
	r.show(state)
}

// show needs mu.
func (r *Reservations) show(state model.Reservations) {
	r.state = state
	r.admission.node.info.Total = state.Total(r.configured)
}

// current leaves out the operations of frameworks that are gone, which nobody will acknowledge. The caller must hold mu.
func (r *Reservations) current() model.Reservations {
	return r.state.Settled(func(o model.Operation) bool { return r.admission.frameworks.byID[o.Framework] == nil })
}

// Convert returns once the change is on disk.
func (r *Reservations) Convert(req *pb.ConvertResourcesRequest) error {
	c, err := model.CheckConversion(req)
	if err != nil {
		return err
	}
	r.writeMu.Lock()
	defer r.writeMu.Unlock()
	if r.state.Has(c) {
		return nil
	}
	next, err := r.withhold(c)
	if err != nil {
		return err
	}
	// The files go first. In the other order a crash would leave them for the next volume of that ID.
	if err = r.removeVolumes(r.ctx, c.From); err == nil {
		err = r.write(next)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		next = r.state
	}
	r.show(next)
	r.admission.queue.advance()
	return err
}

// withhold decides on a conversion, and keeps launches from what it converts until show is called.
func (r *Reservations) withhold(c model.Conversion) (model.Reservations, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	ad := r.admission
	if !r.serving {
		return r.state, errClosing
	}
	free := ad.node.info.Total.Minus(resources.Add(ad.table.live.used(), ad.ports.InUse(r.configured)))
	next, err := r.current().With(c, free, time.Now())
	if err == nil {
		ad.node.info.Total = ad.node.info.Total.Minus(c.From)
	}
	return next, err
}

func (r *Reservations) removeVolumes(ctx context.Context, destroyed resources.List) error {
	for _, mount := range model.VolumesIn(destroyed) {
		// A volume that no task has used has no files.
		if err := r.named.Remove(ctx, model.VolumeKey(mount)); err != nil && status.Code(err) != codes.NotFound {
			return err
		}
	}
	return nil
}

// Acknowledge ends the listing of an operation.
func (r *Reservations) Acknowledge(req *pb.AcknowledgeOperationRequest) error {
	r.writeMu.Lock()
	defer r.writeMu.Unlock()
	next := r.state.Settled(func(o model.Operation) bool { return o.IsNamedBy(req) })
	if reflect.DeepEqual(next, r.state) {
		return nil
	}
	if err := r.write(next); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.show(next)
	return nil
}

func (r *Reservations) write(state model.Reservations) error {
	text, err := state.Encode()
	if err == nil {
		err = writeFile(r.file(), text)
	}
	if err != nil {
		// Not UNAVAILABLE, at which the shim would take the whole node to be away.
		return status.Errorf(codes.Internal, "cannot store the reservations: %v", err)
	}
	return nil
}
