// Command mesos-example is a small Mesos framework. It runs a shell command a
// number of times, launches again what is lost, and tears itself down.
//
//	go run ./hack/mesos-example -tasks 3 'echo hello'
package main

import (
	"context"
	"flag"
	"fmt"
	"os"

	"tasklet/api/mesos/scheduler"
	mesos "tasklet/api/mesos/v1"
)

const cpus, mem = 0.1, 32

type batch struct {
	*scheduler.Session
	command, user string
	// waiting counts the runs that are yet to be launched, and live has the tasks that have been.
	waiting, launched, failed int
	live                      map[string]bool
}

func main() {
	master := scheduler.Master{Secret: os.Getenv("MESOS_SECRET")}
	b := &batch{live: map[string]bool{}}
	flag.StringVar(&master.URL, "master", "http://127.0.0.1:5050", "the address of tasklet-mesos")
	flag.StringVar(&b.user, "user", "", "whom the tasks run as")
	flag.StringVar(&master.Principal, "principal", "", "whose secret is in MESOS_SECRET")
	flag.IntVar(&b.waiting, "tasks", 1, "how many times to run the command")
	if flag.Parse(); flag.NArg() != 1 {
		fmt.Fprintln(os.Stderr, "usage: mesos-example [-master URL] [-principal NAME] [-user NAME] [-tasks N] COMMAND")
		os.Exit(2)
	}
	b.command = flag.Arg(0)
	if err := b.run(context.Background(), master); err != nil {
		fmt.Fprintln(os.Stderr, "mesos-example:", err)
		os.Exit(1)
	}
}

func (b *batch) run(ctx context.Context, master scheduler.Master) (err error) {
	b.Session, err = master.Subscribe(ctx, &mesos.Call_Subscribe{FrameworkInfo: &mesos.FrameworkInfo{Name: new("example"), User: &b.user}})
	if err != nil {
		return err
	}
	defer b.Close()
	for b.waiting > 0 || len(b.live) > 0 {
		event, err := b.Next()
		if err != nil {
			return fmt.Errorf("lost the master (%w); a real framework would subscribe again with its ID, and find its tasks running", err)
		}
		switch event.GetType() {
		case mesos.Event_OFFERS:
			err = b.offered(ctx, event.GetOffers().GetOffers())
		case mesos.Event_UPDATE:
			err = b.updated(ctx, event.GetUpdate().GetStatus())
		case mesos.Event_ERROR:
			err = fmt.Errorf("the master says: %s", event.GetError().GetMessage())
		}
		if err != nil {
			return err
		}
	}
	if err := b.Call(ctx, &mesos.Call{Type: mesos.Call_TEARDOWN.Enum()}); err != nil || b.failed == 0 {
		return err
	}
	return fmt.Errorf("%d tasks failed", b.failed)
}

func (b *batch) offered(ctx context.Context, offers []*mesos.Offer) error {
	for _, offer := range offers {
		var tasks []*mesos.TaskInfo
		for range min(b.waiting, int(offer.Scalar("cpus")/cpus), int(offer.Scalar("mem")/mem)) {
			id := fmt.Sprintf("example-%d", b.launched)
			b.waiting, b.launched, b.live[id] = b.waiting-1, b.launched+1, true
			tasks = append(tasks, &mesos.TaskInfo{
				Name: &id, TaskId: mesos.NewID(id), AgentId: offer.GetAgentId(), Command: &mesos.CommandInfo{Value: &b.command},
				Resources: []*mesos.Resource{mesos.NewScalar("cpus", cpus), mesos.NewScalar("mem", mem)},
			})
		}
		if err := b.Launch(ctx, offer, tasks...); err != nil {
			return err
		}
	}
	return nil
}

func (b *batch) updated(ctx context.Context, status *mesos.TaskStatus) error {
	id := status.GetTaskId().GetValue()
	fmt.Printf("%s %v %q\n", id, status.GetState(), status.GetMessage())
	if b.live[id] { // an update may come twice
		switch status.GetState() {
		case mesos.TaskState_TASK_FINISHED:
			delete(b.live, id)
		case mesos.TaskState_TASK_LOST:
			delete(b.live, id)
			b.waiting++
		case mesos.TaskState_TASK_FAILED, mesos.TaskState_TASK_KILLED, mesos.TaskState_TASK_ERROR:
			delete(b.live, id)
			b.failed++
		}
	}
	return b.Acknowledge(ctx, status)
}
