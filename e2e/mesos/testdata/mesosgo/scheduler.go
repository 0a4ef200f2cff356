package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/gogo/protobuf/proto"
	mesos "github.com/mesos/mesos-go/api/v1/lib"
	"github.com/mesos/mesos-go/api/v1/lib/extras/scheduler/controller"
	"github.com/mesos/mesos-go/api/v1/lib/httpcli/httpmaster"
	"github.com/mesos/mesos-go/api/v1/lib/httpcli/httpsched"
	"github.com/mesos/mesos-go/api/v1/lib/master"
	mastercalls "github.com/mesos/mesos-go/api/v1/lib/master/calls"
	"github.com/mesos/mesos-go/api/v1/lib/resources"
	"github.com/mesos/mesos-go/api/v1/lib/scheduler"
	"github.com/mesos/mesos-go/api/v1/lib/scheduler/calls"
	"github.com/mesos/mesos-go/api/v1/lib/scheduler/events"
)

type framework struct {
	address   string
	caller    calls.Caller
	id, agent string
	// leader is the address of the master that it is subscribed to.
	leader           string
	launched, pinged bool
	finished         map[string]bool
}

// runScheduler begins each subscription at one address, and lets the library follow redirects from there.
func runScheduler(address string) {
	f := &framework{address: address, finished: map[string]bool{}}
	info := &mesos.FrameworkInfo{Name: "mesos-go", FailoverTimeout: proto.Float64(600)}
	for ; ; time.Sleep(100 * time.Millisecond) {
		f.caller = httpsched.NewCaller(newClient("http://" + address + "/api/v1/scheduler"))
		ctx, cancel := context.WithCancel(context.Background())
		_ = controller.Run(ctx, info, f.caller,
			controller.WithEventHandler(events.HandlerFunc(f.handle)),
			controller.WithFrameworkID(func() string { return f.id }),
			controller.WithSubscriptionTerminated(func(err error) {
				log.Println("the subscription has ended:", err)
				cancel()
			}))
	}
}

func (f *framework) call(ctx context.Context, call *scheduler.Call) error {
	return calls.CallNoData(ctx, f.caller, call.With(calls.Framework(f.id)))
}

func (f *framework) handle(ctx context.Context, event *scheduler.Event) error {
	switch event.GetType() {
	case scheduler.Event_SUBSCRIBED:
		f.id = event.GetSubscribed().GetFrameworkID().GetValue()
		at := event.GetSubscribed().GetMasterInfo().GetAddress()
		f.leader = fmt.Sprint(at.GetIP(), ":", at.GetPort())
	case scheduler.Event_OFFERS:
		if !f.launched {
			f.launched = true
			return f.launch(ctx, event.GetOffers().GetOffers()[0])
		}
	case scheduler.Event_UPDATE:
		return f.update(ctx, event.GetUpdate().GetStatus())
	case scheduler.Event_MESSAGE:
		fmt.Println("message", string(event.GetMessage().GetData()))
	case scheduler.Event_FAILURE:
		fmt.Println("failure", event.GetFailure().GetStatus())
		must(f.call(ctx, &scheduler.Call{Type: scheduler.Call_TEARDOWN}))
		os.Exit(0)
	case scheduler.Event_ERROR:
		log.Fatal("fatal: ", event.GetError().GetMessage())
	}
	return nil
}

func (f *framework) launch(ctx context.Context, offer mesos.Offer) error {
	self, err := os.Executable()
	must(err)
	share := []mesos.Resource{resources.NewCPUs(0.5).Resource, resources.NewMemory(64).Resource}
	if !resources.ContainsAll(offer.Resources, share) {
		log.Fatal("fatal: the library finds no CPU or memory in ", offer.Resources)
	}
	executor := &mesos.ExecutorInfo{
		Type: mesos.ExecutorInfo_CUSTOM, ExecutorID: mesos.ExecutorID{Value: "stepper"}, Resources: share,
		Command: &mesos.CommandInfo{Value: proto.String("exec " + self + " executor " + os.Args[2])},
	}
	var infos []mesos.TaskInfo
	for i := 0; i < tasks; i++ {
		infos = append(infos, mesos.TaskInfo{Name: "step", TaskID: mesos.TaskID{Value: strconv.Itoa(i)}, AgentID: offer.AgentID, Executor: executor, Resources: share})
	}
	f.agent = offer.AgentID.Value
	return f.call(ctx, calls.Accept(calls.OfferOperations{calls.OpLaunch(infos...)}.WithOffers(offer.ID)))
}

func (f *framework) update(ctx context.Context, status mesos.TaskStatus) error {
	if status.GetUUID() == nil {
		log.Fatal("fatal: ", status.String())
	}
	fmt.Println("update", status.TaskID.Value, status.GetState(), string(status.GetData()))
	if !f.pinged {
		f.pinged = true
		must(f.call(ctx, calls.Message(f.agent, "stepper", []byte("ping"))))
	}
	if status.TaskID.Value == "0" && string(status.GetData()) == "1" && status.GetState() == mesos.TASK_RUNNING {
		f.printState(ctx)
	}
	if err := f.call(ctx, calls.Acknowledge(f.agent, status.TaskID.Value, status.GetUUID())); err != nil {
		return err
	}
	if status.GetState() == mesos.TASK_FINISHED {
		f.finished[status.TaskID.Value] = true
	}
	if len(f.finished) == tasks {
		return f.call(ctx, calls.Shutdown("stepper", f.agent))
	}
	return nil
}

// printState reads the operator API.
func (f *framework) printState(ctx context.Context) {
	response, err := httpmaster.NewSender(newClient("http://"+f.leader+"/api/v1").Send).Send(ctx, mastercalls.NonStreaming(mastercalls.GetState()))
	must(err)
	defer response.Close()
	var answer master.Response
	must(response.Decode(&answer))
	state := answer.GetGetState()
	fmt.Printf("state has %d agent, %d executor and %d tasks\n",
		len(state.GetGetAgents().GetAgents()), len(state.GetGetExecutors().GetExecutors()), len(state.GetGetTasks().GetTasks()))
}
