package translate

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	mesos "tasklet/api/mesos/v1"
)

// fieldsInMesos has the fields of each message that Mesos 1.11's TaskInfo leads to, with their
// numbers. A field that our protos left out would be dropped by the decoder, unseen.
var fieldsInMesos = map[string]string{
	"TaskInfo": "name=1 task_id=2 agent_id=3 resources=4 executor=5 data=6 command=7 health_check=8 container=9 labels=10 discovery=11 " +
		"kill_policy=12 check=13 max_completion_time=14 limits=15",
	"Resource": "name=1 type=2 scalar=3 ranges=4 set=5 role=6 disk=7 reservation=8 revocable=9 shared=10 allocation_info=11 provider_id=12 reservations=13",
	"ID":       "value=1", "Labels": "labels=1", "Label": "key=1 value=2", "DurationInfo": "nanoseconds=1", "KillPolicy": "grace_period=1",
	"Value.Scalar": "value=1", "Value.Ranges": "range=1", "Value.Range": "begin=1 end=2", "Value.Set": "item=1", "Resource.AllocationInfo": "role=1",
	"Resource.ReservationInfo": "principal=1 labels=2 role=3 type=4",
	"Resource.DiskInfo":        "persistence=1 volume=2 source=3", "Resource.DiskInfo.Persistence": "id=1 principal=2",
	"ExecutorInfo":        "executor_id=1 data=4 resources=5 command=7 framework_id=8 name=9 source=10 container=11 discovery=12 shutdown_grace_period=13 labels=14 type=15",
	"DiscoveryInfo":       "visibility=1 name=2 environment=3 location=4 version=5 ports=6 labels=7",
	"DiscoveryInfo.Ports": "ports=1", "DiscoveryInfo.Port": "number=1 name=2 protocol=3 visibility=4 labels=5",
	// This is a Volume without the image and the source, which Mesos does not read here.
	"Resource.DiskInfo.Mount": "container_path=1 host_path=2 mode=3",

	"CommandInfo":     "uris=1 environment=2 value=3 user=5 shell=6 arguments=7",
	"CommandInfo.URI": "value=1 executable=2 extract=3 cache=4 output_file=5",
	"Environment":     "variables=1", "Environment.Variable": "name=1 value=2 type=3 secret=4",
	"Secret": "type=1 reference=2 value=3", "Secret.Value": "data=1",

	"HealthCheck":               "http=1 delay_seconds=2 interval_seconds=3 timeout_seconds=4 consecutive_failures=5 grace_period_seconds=6 command=7 type=8 tcp=9",
	"HealthCheck.HTTPCheckInfo": "port=1 path=2 scheme=3 statuses=4 protocol=5", "HealthCheck.TCPCheckInfo": "port=1 protocol=2",
	"CheckInfo":         "type=1 command=2 http=3 delay_seconds=4 interval_seconds=5 timeout_seconds=6 tcp=7",
	"CheckInfo.Command": "command=1", "CheckInfo.Http": "port=1 path=2", "CheckInfo.Tcp": "port=1",

	"ContainerInfo":            "type=1 volumes=2 docker=3 hostname=4 mesos=5 network_infos=7 linux_info=8 rlimit_info=9 tty_info=10",
	"ContainerInfo.DockerInfo": "image=1 network=2 port_mappings=3 privileged=4 parameters=5 force_pull_image=6 volume_driver=7",
	"ContainerInfo.MesosInfo":  "image=1", "Parameter": "key=1 value=2", "PortMapping": "host_port=1 container_port=2 protocol=3",
	"Image": "type=1 appc=2 docker=3 cached=4", "Image.Docker": "name=1 credential=2 config=3",
	"NetworkInfo": "groups=3 labels=4 ip_addresses=5 name=6 port_mappings=7", "NetworkInfo.IPAddress": "protocol=1 ip_address=2",

	"Volume":                     "container_path=1 host_path=2 mode=3 image=4 source=5",
	"Volume.Source":              "type=1 docker_volume=2 sandbox_path=3 secret=4 host_path=5 csi_volume=6",
	"Volume.Source.DockerVolume": "driver=1 name=2 driver_options=3",
	"Volume.Source.HostPath":     "path=1 mount_propagation=2", "Volume.Source.SandboxPath": "type=1 path=2",

	"LinuxInfo":      "capability_info=1 bounding_capabilities=2 effective_capabilities=3 share_pid_namespace=4 seccomp=5 ipc_mode=6 shm_size=7 share_cgroups=8",
	"CapabilityInfo": "capabilities=1", "SeccompInfo": "profile_name=1 unconfined=2",
	"RLimitInfo": "rlimits=1", "RLimitInfo.RLimit": "type=1 hard=2 soft=3", "TTYInfo": "window_size=1",
}

// withoutEffect says why each of these fields changes nothing in the spec.
var withoutEffect = map[string]string{
	"HealthCheck.HTTPCheckInfo.statuses": "Mesos's own executors ignore it",
	"NetworkInfo.IPAddress.protocol":     "the CNI network decides, as in Mesos",
	"LinuxInfo.share_cgroups":            "each task has cgroups of its own, with its own resources",
	"Environment.Variable.type":          "the field that is set says the same",
	"Secret.type":                        "the field that is set says the same",
	"Volume.Source.type":                 "the field that is set says the same",
}

// acceptedTasks between them set every field that is honoured.
var acceptedTasks = []string{
	`data: "d" discovery {visibility: CLUSTER name: "n" environment: "e" location: "l" version: "v" labels {}
			ports {ports {number: 1 name: "n" protocol: "tcp" visibility: CLUSTER labels {}}}} agent_id {value: "a"}
		executor {executor_id {value: "e"} data: "d" resources {name: "cpus" type: SCALAR scalar {value: 1}} command {} framework_id {} name: "n" source: "s"
			container {} discovery {} shutdown_grace_period {} labels {} type: CUSTOM}`,
	inShell + inResource(`role: "web" reservation {principal: "p" labels {labels {key: "k"}}}`) + inResource(`reservations {role: "web"}`) +
		`resources {name: "disk" type: SCALAR scalar {value: 1} reservations {role: "web"}
			disk {persistence {id: "v" principal: "p"} volume {container_path: "data" mode: RO}}}`,
	`name: "n" resources {name: "lanes" type: SET set {item: "a"}} labels {labels {key: "k" value: "v"}} kill_policy {grace_period {nanoseconds: 1}}
		max_completion_time {nanoseconds: 1} limits {key: "cpus" value {value: 2}}
		command {shell: false value: "p" arguments: ["a", "b"] user: "u" uris {value: "/u" executable: true extract: false cache: true output_file: "o"}
			environment {variables: [{name: "A" value: "a"}, {name: "S" secret {value {data: "s"}}}]}}
		health_check {http {port: 1 path: "/" scheme: "https" protocol: IPv6} delay_seconds: 1 interval_seconds: 1 timeout_seconds: 1 grace_period_seconds: 1 consecutive_failures: 1}
		check {type: HTTP http {port: 1 path: "/"} delay_seconds: 1 interval_seconds: 1 timeout_seconds: 1}`,
	inShell + `container {type: MESOS mesos {image {type: DOCKER docker {name: "a" config {value {data: '{"docker.io": {"auth": "YTpi"}}'}}}}}}`,
	inShell + `health_check {type: TCP command {value: "c"} tcp {port: 1 protocol: IPv6}} check {type: TCP tcp {port: 1}}`,
	inShell + `health_check {command {value: "c"}} check {type: COMMAND command {command {value: "c"}}} container {type: MESOS linux_info {capability_info {}}}`,
	inShell + port + dockerTask(`network: BRIDGE port_mappings {host_port: 31000 container_port: 80 protocol: "udp"} privileged: true force_pull_image: true
		volume_driver: "local" `+parameters("user", "u"), `hostname: "h" volumes {host_path: "db" container_path: "/db" mode: RO}`),
	inShell + `container {type: MESOS mesos {image {type: DOCKER docker {name: "i"} cached: false}} tty_info {}
		network_infos {name: "n" port_mappings {host_port: 1 container_port: 2}} rlimit_info {rlimits {type: RLMT_NOFILE soft: 1 hard: 2}}
		linux_info {shm_size: 1 effective_capabilities {capabilities: KILL} bounding_capabilities {capabilities: [KILL, CHOWN]}}
		volumes: [{container_path: "/a" source {host_path {path: "/h"}}}, {container_path: "/b" source {sandbox_path {path: "s"}}},
			{container_path: "/c" source {docker_volume {name: "db"}}}]}`,
}

func inContainer(text string) string { return `container {` + image + text + `}` }
func inResource(text string) string {
	return `resources {name: "mem" type: SCALAR scalar {value: 1} ` + text + `}`
}

// refusedFields has a part of a task that sets each, and the words by which the refusal names it.
var refusedFields = map[string]struct{ task, words string }{
	"Resource.ReservationInfo.type":             {inResource(`reservations {role: "web" type: STATIC}`), "static"},
	"Resource.DiskInfo.source":                  {inResource(`disk {source {}}`), "source"},
	"Resource.DiskInfo.Mount.host_path":         {inResource(`reservations {role: "web"} disk {volume {host_path: "/h"}}`), "host_path"},
	"Resource.shared":                           {inResource(`shared {}`), "persistent volume"},
	"Resource.revocable":                        {inResource(`revocable {}`), "revocable"},
	"Resource.provider_id":                      {inResource(`provider_id {}`), "provider_id"},
	"Resource.allocation_info":                  {inResource(`allocation_info {role: "other"}`), "allocated to the role"},
	"Resource.AllocationInfo.role":              {inResource(`allocation_info {role: "other"}`), "allocated to the role"},
	"Secret.reference":                          {`health_check {command {environment {variables {name: "S" secret {reference {}}}}}}`, "by reference"},
	"Image.appc":                                {`container {type: MESOS mesos {image {type: APPC appc {}}}}`, "appc"},
	"Image.Docker.credential":                   {`container {type: MESOS mesos {image {type: DOCKER docker {credential {}}}}}`, "credential"},
	"NetworkInfo.groups":                        {inContainer(`network_infos {groups: "g"}`), "groups"},
	"NetworkInfo.labels":                        {inContainer(`network_infos {labels {labels {key: "k"}}}`), "labels"},
	"NetworkInfo.ip_addresses":                  {inContainer(`network_infos {ip_addresses {ip_address: "10.0.0.1"}}`), "ip_address"},
	"Volume.image":                              {inContainer(`volumes {image {}}`), "an image as a volume"},
	"Volume.Source.secret":                      {inContainer(`volumes {source {secret {}}}`), "secret"},
	"Volume.Source.csi_volume":                  {inContainer(`volumes {source {csi_volume {}}}`), "csi_volume"},
	"Volume.Source.SandboxPath.type":            {inContainer(`volumes {source {sandbox_path {type: PARENT}}}`), "PARENT"},
	"Volume.Source.HostPath.mount_propagation":  {inContainer(`volumes {source {host_path {mount_propagation {mode: BIDIRECTIONAL}}}}`), "mount_propagation"},
	"Volume.Source.DockerVolume.driver":         {inContainer(`volumes {source {docker_volume {driver: "rexray"}}}`), "rexray"},
	"Volume.Source.DockerVolume.driver_options": {inContainer(`volumes {source {docker_volume {driver_options {parameter {key: "size"}}}}}`), "driver_options"},
	"LinuxInfo.share_pid_namespace":             {inContainer(`linux_info {share_pid_namespace: true}`), "share_pid_namespace"},
	"LinuxInfo.ipc_mode":                        {inContainer(`linux_info {ipc_mode: SHARE_PARENT}`), "ipc_mode"},
	"LinuxInfo.seccomp":                         {inContainer(`linux_info {seccomp {profile_name: "p"}}`), "seccomp"},
	"SeccompInfo.profile_name":                  {inContainer(`linux_info {seccomp {profile_name: "p"}}`), "profile_name"},
	"SeccompInfo.unconfined":                    {inContainer(`linux_info {seccomp {unconfined: true}}`), "unconfined"},
	"NetworkInfo.IPAddress.ip_address":          {inContainer(`network_infos {ip_addresses {ip_address: "10.0.0.1"}}`), "ip_address"},
	"TTYInfo.window_size":                       {inContainer(`tty_info {window_size {}}`), "window_size"},
}

func shortName(d protoreflect.Descriptor) string {
	return strings.TrimPrefix(string(d.FullName()), "mesos.v1.")
}

// clearField unsets a field wherever it is in a message, and reports whether it was anywhere.
func clearField(m protoreflect.Message, wanted protoreflect.FieldDescriptor) (found bool) {
	for field, value := range m.Range {
		switch {
		case field == wanted:
			m.Clear(field)
			found = true
		case field.Message() == nil || field.IsMap():
		case field.IsList():
			for i := range value.List().Len() {
				found = clearField(value.List().Get(i).Message(), wanted) || found
			}
		default:
			found = clearField(value.Message(), wanted) || found
		}
	}
	return found
}

// matters reports whether a task comes to something else without a field.
func matters(t *testing.T, text string, field protoreflect.FieldDescriptor) bool {
	info := parse(t, &mesos.TaskInfo{}, someTask+text)
	with, err := Task(proto.CloneOf(info), "web")
	require.NoError(t, err, text)
	if !clearField(info.ProtoReflect(), field) {
		return false
	}
	without, err := Task(info, "web")
	return err != nil || !proto.Equal(with, without)
}

func TestEveryFieldOfTaskInfoIsHonouredOrRefusedByName(t *testing.T) {
	seen := map[string]bool{}
	var walk func(kind protoreflect.MessageDescriptor)
	walk = func(kind protoreflect.MessageDescriptor) {
		if seen[shortName(kind)] {
			return
		}
		seen[shortName(kind)] = true
		var ours []string
		for i := range kind.Fields().Len() {
			field := kind.Fields().Get(i)
			name := shortName(field)
			ours = append(ours, fmt.Sprintf("%s=%d", field.Name(), field.Number()))
			refusal, isRefused := refusedFields[name]
			if isRefused {
				info := parse(t, &mesos.TaskInfo{}, someTask+inShell+refusal.task)
				_, err := Task(info, "web")
				require.ErrorContains(t, err, refusal.words, name)
				require.True(t, clearField(info.ProtoReflect(), field), "the sample of %s does not set it", name)
			} else {
				honoured := slices.ContainsFunc(acceptedTasks, func(text string) bool { return matters(t, text, field) })
				require.Equal(t, withoutEffect[name] == "", honoured, "whether %s is honoured", name)
			}
			// What is beneath a field that is refused or ignored whole need not be listed.
			inner := field.Message()
			// An image's config is read through stand-in fields, which login_test.go holds to Mesos's encodings.
			if inner != nil && !field.IsMap() && name != "Image.Docker.config" && (fieldsInMesos[shortName(inner)] != "" || !isRefused && withoutEffect[name] == "") {
				walk(inner)
			}
		}
		require.ElementsMatch(t, strings.Fields(fieldsInMesos[shortName(kind)]), ours, shortName(kind))
	}
	walk((&mesos.TaskInfo{}).ProtoReflect().Descriptor())
	require.Len(t, seen, len(fieldsInMesos))
}
