package model

import (
	"cmp"
	"slices"
	"strconv"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/fetcher"
)

// Launch translates a task for the runtime.
func (n Node) Launch(unit runtime.ID, a Accepted) runtime.Launch {
	launch := runtime.Launch{
		Description:       "Task " + strconv.Quote(a.Spec.GetId()) + " of framework " + strconv.Quote(a.Framework),
		ParentDescription: "Tasks of framework " + strconv.Quote(a.Framework),
		Env:               n.environment(a),
		User:              a.User,
		DynamicUser:       a.DynamicUser,
		Unprivileged:      a.Spec.GetUnprivileged(),
		Grace:             durationOr(a.Spec.GetKillPolicy().GetGracePeriod(), DefaultGrace),
		MaxTime:           max(a.Spec.GetMaxCompletionTime().AsDuration(), 0),
		Sandbox:           a.Sandbox,
		Limits:            Allocation{Request: a.Request, Limits: a.Spec.GetLimits()}.Runtime(),
		Console:           console(a),
		Container:         container(a.incarnation(unit), a.Spec.GetContainer()),
		Group:             a.runtimeGroup(),
		Volumes:           n.namedVolumes(a.Spec),
	}
	applyProcessSettings(&launch, a.Spec)
	if launch.Container != nil {
		launch.Container.Credentials = Credentials(a.Framework, a.Spec.GetContainer().GetRegistryLogin())
	}
	if launch.Unprivileged && launch.Container != nil {
		confine(launch.Container, launch.Group)
	}
	launch = WithCommand(launch, a.Spec.GetCommand())
	launch.Env = append(launch.Env, "MESOS_ALLOCATION_ROLE="+a.Role) // which Mesos lets no task set
	return launch
}

// confine takes from an unprivileged task's container what would be power over the node.
func confine(c *runtime.Container, group *runtime.Group) {
	// A device file in its sandbox or a volume could be opened by a task without an image, which no device rule binds.
	dropUnlessAdded(&c.Security, "MKNOD")
	pod := c.OwnPod
	if group != nil {
		pod = group.Pod
	}
	if pod.HostNetwork {
		// It could read all the host's traffic, and in that other principals' secrets.
		dropUnlessAdded(&c.Security, "NET_RAW")
	}
	// A policy has judged these paths by their names alone.
	for i := range c.Mounts {
		c.Mounts[i].NoLinks = true
	}
}

// dropUnlessAdded leaves a capability that the task names, which a policy has then granted.
func dropUnlessAdded(security *runtime.Security, name string) {
	if !hasCapability(security.AddCapabilities, name) {
		security.DropCapabilities = append(security.DropCapabilities, name)
	}
}

// WithCommand has a launch run command, with its variables added.
func WithCommand(launch runtime.Launch, command *pb.Command) runtime.Launch {
	launch.Shell = command.GetShell()
	launch.Argv = command.GetArgv()
	launch.Program = ""
	if len(launch.Argv) > 0 {
		launch.Program = cmp.Or(command.GetProgram(), launch.Argv[0])
	}
	launch.Env = slices.Clip(launch.Env)
	for _, variable := range command.GetEnvironment() {
		launch.Env = append(launch.Env, variable.GetName()+"="+variable.GetValue())
	}
	return launch
}

func (n Node) environment(a Accepted) []string {
	checkpoint := "0"
	if a.Checkpoint {
		checkpoint = "1"
	}
	sandbox := a.Sandbox
	if a.Spec.GetContainer() != nil {
		sandbox = n.SandboxPath
	}
	return []string{
		"MESOS_SANDBOX=" + sandbox,
		"MESOS_DIRECTORY=" + a.Sandbox,
		"MESOS_FRAMEWORK_ID=" + a.Framework,
		"MESOS_EXECUTOR_ID=" + a.Spec.GetId(),
		"MESOS_SLAVE_ID=" + n.ID,
		"MESOS_CHECKPOINT=" + checkpoint,
	}
}

// ExecutorEnvironment tells a custom executor where to subscribe, and to do so again whenever it is cut off.
func ExecutorEnvironment(endpoint string) []string {
	return []string{
		"MESOS_AGENT_ENDPOINT=" + endpoint,
		"MESOS_SLAVE_PID=slave(1)@" + endpoint,
		"MESOS_CHECKPOINT=1",
		"MESOS_RECOVERY_TIMEOUT=7days",
		"MESOS_SUBSCRIPTION_BACKOFF_MAX=2secs",
	}
}

// console is nil for a task that needs only its output kept.
func console(a Accepted) *runtime.Console {
	const defaultFiles = 4
	c := runtime.Console{Terminal: a.Spec.GetTerminal(), Stdin: a.Spec.GetStdin()}
	if rotation := a.Spec.GetOutputRotation(); rotation != nil {
		files := cmp.Or(rotation.GetFiles(), defaultFiles)
		c.Rotation = runtime.Rotation{FileBytes: int64(rotation.GetMaxBytes() / uint64(files)), Files: int(files)}
	}
	if c == (runtime.Console{}) {
		return nil
	}
	c.Sandbox = a.Sandbox
	return &c
}

// URIs translates a task's for the fetcher.
func URIs(spec *pb.TaskSpec) (uris []fetcher.URI) {
	for _, uri := range spec.GetUris() {
		uris = append(uris, fetcher.URI{
			Value: uri.GetValue(), Executable: uri.GetExecutable(), Extract: uri.Extract == nil || uri.GetExtract(),
			Cache: uri.GetCache(), OutputFile: uri.GetOutputFile(), SHA256: uri.GetSha256(), NoLinks: spec.GetUnprivileged(),
		})
	}
	return uris
}
