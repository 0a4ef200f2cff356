// Command mesos-volume is a Mesos framework with state. The first time, it reserves resources and creates a
// persistent volume. Each time, it runs a task that counts its runs in that volume. It stores nothing itself:
// it knows its volume by its ID when that is offered.
//
//	go run ./examples/mesos-volume
//	go run ./examples/mesos-volume -destroy
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"

	"tasklet/api/mesos/scheduler"
	mesos "tasklet/api/mesos/v1"
)

const (
	role     = "counter"
	volumeID = "counter"
	// The task's exit code is the count, which is the simplest way for it to reach the scheduler.
	command = `echo run >>data/runs; exit $(wc -l <data/runs)`
)

type counter struct {
	*scheduler.Session
	principal string
	destroy   bool
	accepted  bool
}

func main() {
	master := scheduler.Master{Secret: os.Getenv("MESOS_SECRET")}
	c := &counter{}
	flag.StringVar(&master.URL, "master", "http://127.0.0.1:5050", "the shim, which is to have one node")
	flag.StringVar(&master.Principal, "principal", "", "whose secret is in MESOS_SECRET")
	flag.BoolVar(&c.destroy, "destroy", false, "destroy the volume, and unreserve the resources")
	flag.Parse()
	c.principal = master.Principal
	if err := c.run(context.Background(), master); err != nil {
		fmt.Fprintln(os.Stderr, "mesos-volume:", err)
		os.Exit(1)
	}
}

func (c *counter) run(ctx context.Context, master scheduler.Master) (err error) {
	info := &mesos.FrameworkInfo{Name: new("counter"), User: new(""), Role: new(role)}
	if c.Session, err = master.Subscribe(ctx, &mesos.Call_Subscribe{FrameworkInfo: info}); err != nil {
		return err
	}
	defer c.Close()
	for done := false; !done; {
		event, err := c.Next()
		switch event.GetType() {
		case mesos.Event_OFFERS:
			err = c.offered(ctx, event.GetOffers().GetOffers()[0])
		case mesos.Event_UPDATE:
			done, err = c.updated(ctx, event.GetUpdate().GetStatus())
		case mesos.Event_UPDATE_OPERATION_STATUS:
			status := event.GetUpdateOperationStatus().GetStatus()
			fmt.Println(status.GetOperationId().GetValue(), status.GetState(), status.GetMessage())
			done = true
		case mesos.Event_ERROR:
			err = fmt.Errorf("the master says: %s", event.GetError().GetMessage())
		}
		if err != nil {
			return err
		}
	}
	// The reservation and the volume outlive the framework.
	return c.Call(ctx, &mesos.Call{Type: mesos.Call_TEARDOWN.Enum()})
}

func (c *counter) reserved(name string, amount float64) *mesos.Resource {
	r := mesos.NewScalar(name, amount)
	r.Role = new(role)
	r.Reservation = &mesos.Resource_ReservationInfo{Principal: &c.principal}
	return r
}

func (c *counter) offered(ctx context.Context, offer *mesos.Offer) error {
	if c.accepted {
		return nil
	}
	c.accepted = true
	cpus := c.reserved("cpus", 0.1)
	mem := c.reserved("mem", 32)
	volume := c.reserved("disk", 16)
	volume.Disk = &mesos.Resource_DiskInfo{
		Persistence: &mesos.Resource_DiskInfo_Persistence{Id: new(volumeID)},
		Volume:      &mesos.Resource_DiskInfo_Mount{ContainerPath: new("data"), Mode: mesos.Resource_DiskInfo_Mount_RW.Enum()},
	}
	reservation := &mesos.Offer_Operation_Reserve{Resources: []*mesos.Resource{cpus, mem, c.reserved("disk", 16)}}
	volumes := &mesos.Offer_Operation_Create{Volumes: []*mesos.Resource{volume}}

	var operations []*mesos.Offer_Operation
	if !slices.ContainsFunc(offer.GetResources(), func(r *mesos.Resource) bool { return r.GetDisk().GetPersistence().GetId() == volumeID }) {
		operations = append(operations,
			&mesos.Offer_Operation{Type: mesos.Offer_Operation_RESERVE.Enum(), Reserve: reservation},
			&mesos.Offer_Operation{Type: mesos.Offer_Operation_CREATE.Enum(), Create: volumes})
	}
	if c.destroy {
		operations = append(operations,
			&mesos.Offer_Operation{Type: mesos.Offer_Operation_DESTROY.Enum(), Destroy: volumes},
			&mesos.Offer_Operation{Type: mesos.Offer_Operation_UNRESERVE.Enum(), Unreserve: reservation, Id: mesos.NewID("unreserve")})
	} else {
		task := &mesos.TaskInfo{
			Name: new("count"), TaskId: mesos.NewID("count"), AgentId: offer.GetAgentId(),
			Command: &mesos.CommandInfo{Value: new(command)}, Resources: []*mesos.Resource{cpus, mem, volume},
		}
		operations = append(operations, &mesos.Offer_Operation{Type: mesos.Offer_Operation_LAUNCH.Enum(), Launch: &mesos.Offer_Operation_Launch{TaskInfos: []*mesos.TaskInfo{task}}})
	}
	return c.Call(ctx, &mesos.Call{Type: mesos.Call_ACCEPT.Enum(), Accept: &mesos.Call_Accept{OfferIds: []*mesos.ID{offer.GetId()}, Operations: operations}})
}

func (c *counter) updated(ctx context.Context, status *mesos.TaskStatus) (done bool, err error) {
	if state := status.GetState(); state == mesos.TaskState_TASK_STARTING || state == mesos.TaskState_TASK_RUNNING {
		return false, c.Acknowledge(ctx, status)
	}
	var runs int
	if _, err := fmt.Sscanf(status.GetMessage(), "it exited with status %d", &runs); err != nil {
		return true, fmt.Errorf("the task is %v: %s", status.GetState(), status.GetMessage())
	}
	fmt.Println("this was run", runs)
	return true, c.Acknowledge(ctx, status)
}
