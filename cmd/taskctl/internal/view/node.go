package view

import (
	"encoding/json"
	"math"
	"strconv"
	"time"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/text"
	"tasklet/server/resources"
)

// Node is the node and its resources.
type Node struct {
	ID             string            `json:"id"`
	BootID         string            `json:"bootId"`
	Hostname       string            `json:"hostname"`
	Version        string            `json:"version"`
	OS             string            `json:"os"`
	Driver         string            `json:"driver"`
	LimitsEnforced bool              `json:"limitsEnforced"`
	LiveTasks      uint32            `json:"liveTasks"`
	Total          Amounts           `json:"total"`
	Used           Amounts           `json:"used"`
	Free           Amounts           `json:"free"`
	Attributes     map[string]string `json:"attributes"`
	Drain          *drain            `json:"drain,omitempty"`
	Settings       map[string]string `json:"settings,omitempty"`
}

type drain struct {
	State           string    `json:"state"`
	StartedAt       time.Time `json:"startedAt"`
	MaxGraceSeconds *float64  `json:"maxGraceSeconds,omitempty"`
	MarkGone        bool      `json:"markGone"`
	RemainingTasks  uint32    `json:"remainingTasks"`
}

// OfNode converts a node.
func OfNode(n *pb.Node) Node {
	view := Node{
		ID: n.GetId(), BootID: n.GetBootId(), Hostname: n.GetHostname(), Version: n.GetVersion(), OS: n.GetOs(),
		Driver: n.GetDriver(), LimitsEnforced: n.GetLimitsEnforced(), LiveTasks: n.GetLiveTasks(),
		Total: ofResources(n.GetTotal()), Used: ofResources(n.GetUsed()), Free: ofResources(n.GetFree()),
		Attributes: map[string]string{}, Settings: n.GetSettings(),
	}
	for _, attribute := range n.GetAttributes() {
		view.Attributes[attribute.GetName()] = resources.AttributeValue(attribute)
	}
	if d := n.GetDrain(); d != nil {
		view.Drain = &drain{State: "DRAINING", StartedAt: Time(d.GetStartTime()), MarkGone: d.GetMarkGone(), RemainingTasks: d.GetRemainingTasks()}
		if d.GetRemainingTasks() == 0 {
			view.Drain.State = "DRAINED"
		}
		if d.GetMaxGracePeriod() != nil {
			view.Drain.MaxGraceSeconds = new(d.GetMaxGracePeriod().AsDuration().Seconds())
		}
	}
	return view
}

// State says whether the node takes tasks.
func (n Node) State() string {
	if n.Drain == nil {
		return "active"
	}
	state := "drained"
	if n.Drain.RemainingTasks > 0 {
		state = "draining, " + text.Count(int(n.Drain.RemainingTasks), "task") + " left"
	}
	if n.Drain.MarkGone {
		state += ", marked gone"
	}
	return state
}

// Amount is a number in JSON if it is a finite scalar, and else a string.
type Amount struct {
	Text     string
	isNumber bool
}

// MarshalJSON implements json.Marshaler.
func (a Amount) MarshalJSON() ([]byte, error) {
	if a.isNumber {
		return []byte(a.Text), nil
	}
	return json.Marshal(a.Text)
}

// Amounts has resources or limits by name.
type Amounts map[string]Amount

func (a Amounts) String() string {
	texts := map[string]string{}
	for name, amount := range a {
		texts[name] = amount.Text
	}
	return text.Pairs(texts, ":")
}

// Size is the amount of mem or disk with its unit, or empty.
func (a Amounts) Size(name string) string {
	if !a[name].isNumber {
		return a[name].Text
	}
	return a[name].Text + "Mi"
}

func ofResources(given []*pb.Resource) Amounts {
	list, _ := resources.FromProto(given) // the node has checked them
	view := Amounts{}
	for _, r := range list {
		view[r.Name] = Amount{Text: r.Value(), isNumber: r.Kind == resources.Scalar}
	}
	return view
}

func ofLimits(limits *pb.Limits) Amounts {
	if limits == nil {
		return nil
	}
	view := Amounts{}
	for name, limit := range map[string]*float64{resources.CPUs: limits.Cpus, resources.Mem: limits.Mem, resources.Disk: limits.Disk} {
		if limit != nil && math.IsInf(*limit, 1) {
			view[name] = Amount{Text: "Infinity"}
		} else if limit != nil {
			view[name] = Amount{Text: strconv.FormatFloat(*limit, 'f', -1, 64), isNumber: true}
		}
	}
	if limits.GetProcesses() > 0 {
		view["processes"] = Amount{Text: strconv.FormatUint(uint64(limits.GetProcesses()), 10), isNumber: true}
	}
	return view
}
