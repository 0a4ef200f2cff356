package model

import (
	"cmp"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/server/resources"
	"tasklet/server/versioned"
)

type taskRecord struct {
	Accepted
	// Spec is a TaskSpec in protobuf's wire format.
	Spec []byte `json:"spec"`
}

type frameworkRecord struct {
	// Spec is a FrameworkSpec in protobuf's wire format.
	Spec        []byte `json:"spec"`
	TearingDown bool   `json:"tearingDown,omitempty"`
}

// NodeNotes are what the node's own unit holds.
type NodeNotes struct {
	ID string `json:"id"`
	// TornDown lists frameworks' units, oldest first.
	TornDown []runtime.ID `json:"tornDown,omitempty"`
	Drain    *Drain       `json:"drain,omitempty"`
}

// Encode gives the stored form.
func (n Notes) Encode() ([]byte, error) { return versioned.Encode(n) }

// Encode gives the stored form.
func (n NodeNotes) Encode() ([]byte, error) { return versioned.Encode(n) }

// DecodeNodeNotes reads the stored form.
func DecodeNodeNotes(text []byte) (NodeNotes, error) { return versioned.Decode[NodeNotes](text) }

// Encode gives the stored form.
func (f Framework) Encode() ([]byte, error) {
	spec, err := proto.Marshal(f.Spec)
	if err != nil {
		return nil, err
	}
	return versioned.Encode(frameworkRecord{Spec: spec, TearingDown: f.TearingDown})
}

// DecodeFramework reads the stored form.
func DecodeFramework(text []byte) (Framework, error) {
	kept, err := versioned.Decode[frameworkRecord](text)
	if err != nil {
		return Framework{}, err
	}
	f := Framework{Spec: &pb.FrameworkSpec{}, TearingDown: kept.TearingDown}
	if err := proto.Unmarshal(kept.Spec, f.Spec); err != nil {
		return Framework{}, err
	}
	return f, CheckID("framework", f.ID())
}

// Definition gives the record of a new task.
func (t *Task) Definition() (runtime.Definition, error) {
	spec, specErr := encodeAccepted(t.Accepted)
	notes, notesErr := t.Notes.Encode()
	return runtime.Definition{
		ID: t.Unit, Kind: runtime.KindTask, Parent: FrameworkUnit(t.Framework), Spec: spec, Notes: notes,
		Placement: runtime.Placement{Container: t.Spec.GetContainer() != nil, CgroupParent: t.CgroupParent},
	}, cmp.Or(specErr, notesErr)
}

// TaskOf reads a task from its unit. If the spec is lost, the task goes by the
// unit's ID in the default framework, so that it can be seen and killed.
func TaskOf(unit runtime.Unit) Task {
	t := Task{Unit: unit.ID}
	t.Observe(unit)
	var specErr, notesErr error
	if t.Accepted, specErr = decodeAccepted(unit.Spec); specErr != nil {
		t.Accepted = Accepted{Framework: DefaultFramework, Spec: &pb.TaskSpec{Id: string(unit.ID)}}
	}
	if t.Notes, notesErr = versioned.Decode[Notes](unit.Notes); notesErr != nil {
		// A container whose notes are lost must not start unasked.
		t.Notes.AwaitingStart = t.Framework == CRIFramework
	}
	t.SetNotes(t.Notes)
	if err := cmp.Or(specErr, notesErr); err != nil && t.Damage == "" {
		t.Damage = strings.ToValidUTF8(err.Error(), "?")
	}
	// Once the keeper has claimed a launch, it goes on without a daemon.
	t.Interrupted = t.Launching() && !unit.Claimed && t.Notes.Downloading
	return t
}

func encodeAccepted(accepted Accepted) ([]byte, error) {
	wire, err := proto.Marshal(accepted.Spec)
	if err != nil {
		return nil, err
	}
	return versioned.Encode(taskRecord{Accepted: accepted, Spec: wire})
}

func decodeAccepted(text []byte) (Accepted, error) {
	kept, err := versioned.Decode[taskRecord](text)
	if err != nil {
		return Accepted{}, err
	}
	accepted := kept.Accepted
	accepted.Spec = &pb.TaskSpec{}
	if err := proto.Unmarshal(kept.Spec, accepted.Spec); err != nil {
		return Accepted{}, err
	}
	accepted.Request, err = resources.FromProto(accepted.Spec.GetResources())
	accepted.Claim = ClaimOf(accepted.Spec, accepted.Request)
	return accepted, err
}
