package translate

import (
	"cmp"
	"strings"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
	"tasklet/server/resources"
)

const mebibyte = 1 << 20

// State converts a state. The two APIs' enums have the same names and different numbers.
func State(state pb.TaskState) *mesos.TaskState {
	return mesos.TaskState(mesos.TaskState_value[state.String()]).Enum()
}

// Status converts a true status, as the framework is to see it now. The caller adds the IDs.
func (f Framework) Status(given *pb.Status) *mesos.TaskStatus {
	status := &mesos.TaskStatus{
		State:       State(f.declared.Sees(given.GetState())),
		Source:      mesos.TaskStatus_Source(mesos.TaskStatus_Source_value[given.GetSource().String()]).Enum(),
		Timestamp:   new(float64(given.GetTime().AsTime().UnixMicro()) / 1e6),
		Healthy:     given.Healthy,
		CheckStatus: checkStatus(given.GetCheck()),
	}
	// The node has checked what a custom executor sent, and taken from it all that it needs itself.
	if sent := (&mesos.TaskStatus{}); len(given.GetFromExecutor()) > 0 && lenient.Unmarshal(given.GetFromExecutor(), sent) == nil {
		status.Data = sent.GetData()
		status.Labels = sent.GetLabels()
		status.CheckStatus = sent.GetCheckStatus()
	}
	if reason, known := mesos.TaskStatus_Reason_value[given.GetReason().String()]; known {
		status.Reason = mesos.TaskStatus_Reason(reason).Enum()
	}
	if given.GetMessage() != "" {
		status.Message = new(given.GetMessage())
	}
	if memory := given.GetOutOfMemory(); memory.GetLimitBytes() > 0 {
		status.Limitation = limitation(resources.Mem, memory.GetLimitBytes())
	} else if disk := given.GetOutOfDisk(); disk != nil {
		status.Limitation = limitation(resources.Disk, cmp.Or(disk.GetLimitBytes(), disk.GetUsedBytes()))
	}
	return status
}

func limitation(name string, bytes uint64) *mesos.TaskResourceLimitation {
	return &mesos.TaskResourceLimitation{Resources: []*mesos.Resource{mesos.NewScalar(name, float64(bytes)/mebibyte)}}
}

// ContainerStatus says where a task can be reached.
func ContainerStatus(incarnation string, addresses []string) *mesos.ContainerStatus {
	network := &mesos.NetworkInfo{}
	for _, address := range addresses {
		protocol := mesos.NetworkInfo_IPv4
		if strings.Contains(address, ":") {
			protocol = mesos.NetworkInfo_IPv6
		}
		network.IpAddresses = append(network.IpAddresses, &mesos.NetworkInfo_IPAddress{Protocol: &protocol, IpAddress: &address})
	}
	return &mesos.ContainerStatus{ContainerId: mesos.NewID(incarnation), NetworkInfos: []*mesos.NetworkInfo{network}}
}
