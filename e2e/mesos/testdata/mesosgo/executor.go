package main

import (
	"context"
	"crypto/rand"
	"log"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/gogo/protobuf/proto"
	mesos "github.com/mesos/mesos-go/api/v1/lib"
	"github.com/mesos/mesos-go/api/v1/lib/executor"
	"github.com/mesos/mesos-go/api/v1/lib/executor/calls"
	"github.com/mesos/mesos-go/api/v1/lib/executor/config"
	"github.com/mesos/mesos-go/api/v1/lib/httpcli/httpexec"
)

// stepper goes on with its tasks whether or not its agent is there.
type stepper struct {
	sender calls.Sender

	// mu is held through each call, so that no update overtakes those that a subscription brings.
	mu         sync.Mutex
	subscribed bool
	given      map[string]int
	tasks      map[string]mesos.TaskInfo
	updates    map[string]executor.Call_Update
}

func runExecutor() {
	settings, err := config.FromEnv()
	must(err)
	if !settings.Checkpoint {
		log.Fatal("fatal: it would not be allowed to subscribe again")
	}
	s := &stepper{
		sender: calls.SenderWith(httpexec.NewSender(newClient("http://"+settings.AgentEndpoint+"/api/v1/executor").Send),
			calls.Framework(settings.FrameworkID), calls.Executor(settings.ExecutorID)),
		given: map[string]int{}, tasks: map[string]mesos.TaskInfo{}, updates: map[string]executor.Call_Update{},
	}
	for ; ; time.Sleep(settings.SubscriptionBackoffMax / 4) {
		log.Println("the subscription has ended:", s.listen())
	}
}

func (s *stepper) subscribe() (mesos.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var tasks []mesos.TaskInfo
	for _, task := range s.tasks {
		tasks = append(tasks, task)
	}
	var updates []executor.Call_Update
	for _, update := range s.updates {
		updates = append(updates, update)
	}
	response, err := s.sender.Send(context.Background(), calls.NonStreaming(calls.Subscribe(tasks, updates)))
	s.subscribed = err == nil
	return response, err
}

func (s *stepper) listen() error {
	response, err := s.subscribe()
	if err != nil {
		return err
	}
	defer response.Close()
	for {
		var event executor.Event
		if err := response.Decode(&event); err != nil {
			return err
		}
		s.handle(&event)
	}
}

func (s *stepper) handle(event *executor.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch event.GetType() {
	case executor.Event_LAUNCH:
		task := event.GetLaunch().GetTask()
		s.tasks[task.TaskID.Value] = task
		s.given[task.TaskID.Value]++
		go s.run(task.TaskID)
	case executor.Event_ACKNOWLEDGED:
		delete(s.tasks, event.GetAcknowledged().GetTaskID().Value)
		delete(s.updates, string(event.GetAcknowledged().GetUUID()))
	case executor.Event_MESSAGE:
		s.send(calls.Message([]byte("pong")))
	case executor.Event_SHUTDOWN:
		os.Exit(0)
	}
}

func (s *stepper) run(id mesos.TaskID) {
	for step := 0; step < steps; step++ {
		s.report(id, mesos.TASK_RUNNING, step)
		time.Sleep(300 * time.Millisecond)
	}
	s.mu.Lock()
	given := s.given[id.Value]
	s.mu.Unlock()
	s.report(id, mesos.TASK_FINISHED, given)
}

func (s *stepper) report(id mesos.TaskID, state mesos.TaskState, number int) {
	uuid := make([]byte, 16)
	_, _ = rand.Read(uuid)
	status := mesos.TaskStatus{
		TaskID: id, State: &state, Source: mesos.SOURCE_EXECUTOR.Enum(), UUID: uuid,
		Data: []byte(strconv.Itoa(number)), Timestamp: proto.Float64(float64(time.Now().UnixNano()) / 1e9),
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.updates[string(uuid)] = executor.Call_Update{Status: status}
	s.send(calls.Update(status))
}

// send needs mu. After one failure it sends nothing until the next subscription.
func (s *stepper) send(call *executor.Call) {
	if s.subscribed {
		s.subscribed = calls.SendNoData(context.Background(), s.sender, calls.NonStreaming(call)) == nil
	}
}
