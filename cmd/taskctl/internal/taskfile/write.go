package taskfile

import (
	"fmt"
	"math"
	"strconv"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/parse"
	"tasklet/runtime/redact"
	"tasklet/server/model"
	"tasklet/server/resources"
)

// Document is a Launch as a task file has it, for encoding/json. It has no
// secret's value: each is to come from the variable of its name. Nor has it a
// URL's password, or the query of a URI.
type Document struct {
	Version int  `json:"version"`
	Queue   bool `json:"queue,omitempty"`
	taskDocument
	Tasks []taskDocument `json:"tasks,omitempty"`
}

type taskDocument struct {
	ID   string `json:"id,omitempty"`
	Name string `json:"name,omitempty"`
	commandDocument
	Labels            map[string]string `json:"labels,omitempty"`
	Role              string            `json:"role,omitempty"`
	Require           map[string]string `json:"require,omitempty"`
	CPUs              *float64          `json:"cpus,omitempty"`
	Mem               string            `json:"mem,omitempty"`
	Disk              string            `json:"disk,omitempty"`
	Resources         map[string]string `json:"resources,omitempty"`
	Limits            map[string]string `json:"limits,omitempty"`
	Grace             string            `json:"grace,omitempty"`
	Restart           string            `json:"restart,omitempty"`
	MaxCompletionTime string            `json:"max_completion_time,omitempty"`
	URIs              []*pb.Uri         `json:"uris,omitempty"`
	HealthCheck       *checkDocument    `json:"health_check,omitempty"`
	Check             *checkDocument    `json:"check,omitempty"`
	Output            outputDocument    `json:"output,omitzero"`
	Stdin             bool              `json:"stdin,omitempty"`
	Terminal          bool              `json:"terminal,omitempty"`
	Unprivileged      bool              `json:"unprivileged,omitempty"`
	Image             string            `json:"image,omitempty"`
	Args              []string          `json:"args,omitempty"`
	Pull              string            `json:"pull,omitempty"`
	RegistryLogin     *loginDocument    `json:"registry_login,omitempty"`
	RuntimeHandler    string            `json:"runtime_handler,omitempty"`
	Network           string            `json:"network,omitempty"`
	Publish           []string          `json:"publish,omitempty"`
	Hostname          string            `json:"hostname,omitempty"`
	Volumes           []volumeDocument  `json:"volumes,omitempty"`
	processDocument
}

type commandDocument struct {
	// Command is a string or a list of them.
	Command any                       `json:"command,omitempty"`
	Program string                    `json:"program,omitempty"`
	User    string                    `json:"user,omitempty"`
	Env     map[string]string         `json:"env,omitempty"`
	Secrets map[string]secretDocument `json:"secrets,omitempty"`
}

type secretDocument struct {
	FromEnv string `json:"from_env"`
}

type loginDocument struct {
	Username      string          `json:"username,omitempty"`
	Password      *secretDocument `json:"password,omitempty"`
	IdentityToken *secretDocument `json:"identity_token,omitempty"`
	RegistryToken *secretDocument `json:"registry_token,omitempty"`
}

type checkDocument struct {
	commandDocument
	HTTP                *pb.HttpProbe `json:"http,omitempty"`
	TCP                 *pb.TcpProbe  `json:"tcp,omitempty"`
	Delay               string        `json:"delay,omitempty"`
	Interval            string        `json:"interval,omitempty"`
	Timeout             string        `json:"timeout,omitempty"`
	GracePeriod         string        `json:"grace_period,omitempty"`
	ConsecutiveFailures *uint32       `json:"consecutive_failures,omitempty"`
}

type outputDocument struct {
	MaxSize string `json:"max_size"`
	Files   uint32 `json:"files,omitempty"`
}

// Document needs a Launch that has passed Check.
func (l Launch) Document() Document {
	if l.Group == nil {
		return Document{Version: Version, Queue: l.Queue, taskDocument: writeTask(l.Task)}
	}
	doc := Document{Version: Version, Queue: l.Queue}
	doc.writeNetwork(l.Group)
	for _, volume := range l.Group.GetVolumes() {
		doc.Volumes = append(doc.Volumes, volumeDocument{Name: volume.GetName(), ContainerPath: volume.GetContainerPath()})
	}
	for _, spec := range l.Group.GetTasks() {
		doc.Tasks = append(doc.Tasks, writeTask(spec))
	}
	return doc
}

func writeTask(spec *pb.TaskSpec) taskDocument {
	c := spec.GetContainer()
	doc := taskDocument{
		ID: spec.GetId(), Name: hidePasswords(spec.GetName()), commandDocument: writeCommand(spec.GetCommand()),
		Labels: hideInMap(spec.GetLabels()), Role: spec.GetRole(), Require: spec.GetRequiredAttributes(), Limits: writeLimits(spec.GetLimits()),
		Grace: writeTime(spec.GetKillPolicy().GetGracePeriod()), MaxCompletionTime: writeTime(spec.GetMaxCompletionTime()),
		URIs: hideInURIs(spec.GetUris()), Check: writeCheck(spec.GetCheck()), Stdin: spec.GetStdin(), Terminal: spec.GetTerminal(),
		Unprivileged: spec.GetUnprivileged(),
		Restart:      parse.RestartPolicyText(spec.GetRestartPolicy()),
		Image:        redact.ImageName(c.GetImage()), Args: hideInList(c.GetArgs()), Pull: wordFor(parse.PullPolicies, c.GetPullPolicy()),
		processDocument: writeProcess(spec), RuntimeHandler: c.GetRuntimeHandler(),
	}
	doc.RegistryLogin = writeLogin(c.GetRegistryLogin())
	doc.writeResources(spec.GetResources())
	doc.writeNetwork(c)
	doc.Volumes = writeVolumes(spec)
	if health := spec.GetHealthCheck(); health.GetCheck() != nil {
		doc.HealthCheck = writeCheck(health.GetCheck())
		doc.HealthCheck.GracePeriod = writeTime(health.GetGracePeriod())
		doc.HealthCheck.ConsecutiveFailures = health.ConsecutiveFailures
	}
	if rotation := spec.GetOutputRotation(); rotation != nil {
		doc.Output = outputDocument{MaxSize: writeMiB(float64(rotation.GetMaxBytes()) / (1 << 20)), Files: rotation.GetFiles()}
	}
	return doc
}

func writeLogin(login *pb.RegistryLogin) *loginDocument {
	if login == nil {
		return nil
	}
	doc := &loginDocument{Username: login.GetUsername()}
	switch {
	case login.GetRegistryToken() != "":
		doc.RegistryToken = &secretDocument{FromEnv: "REGISTRY_TOKEN"}
	case login.GetIdentityToken() != "":
		doc.IdentityToken = &secretDocument{FromEnv: "REGISTRY_TOKEN"}
	default:
		doc.Password = &secretDocument{FromEnv: "REGISTRY_PASSWORD"}
	}
	return doc
}

func writeCommand(command *pb.Command) commandDocument {
	doc := commandDocument{Program: command.GetProgram(), User: command.GetUser(), Env: map[string]string{}, Secrets: map[string]secretDocument{}}
	if command.GetShell() != "" {
		doc.Command = hidePasswords(command.GetShell())
	} else if len(command.GetArgv()) > 0 {
		doc.Command = hideInList(command.GetArgv())
	}
	for _, variable := range command.GetEnvironment() {
		if variable.GetSecret() {
			doc.Secrets[variable.GetName()] = secretDocument{FromEnv: variable.GetName()}
		} else {
			doc.Env[variable.GetName()] = hidePasswords(variable.GetValue())
		}
	}
	return doc
}

func writeCheck(check *pb.Check) *checkDocument {
	if check == nil {
		return nil
	}
	return &checkDocument{
		commandDocument: writeCommand(check.GetCommand()), HTTP: check.GetHttp(), TCP: check.GetTcp(),
		Delay: writeTime(check.GetDelay()), Interval: writeTime(check.GetInterval()), Timeout: writeTime(check.GetTimeout()),
	}
}

func (doc *taskDocument) writeResources(given []*pb.Resource) {
	list, _ := resources.FromProto(given)
	doc.Resources = map[string]string{}
	for _, r := range list {
		switch r.Name {
		case resources.CPUs:
			doc.CPUs = new(r.Scalar.Float())
		case resources.Mem:
			doc.Mem = writeMiB(r.Scalar.Float())
		case resources.Disk:
			doc.Disk = writeMiB(r.Scalar.Float())
		default:
			doc.Resources[r.Name] = r.Value()
		}
	}
}

func writeLimits(limits *pb.Limits) map[string]string {
	doc := map[string]string{}
	if limits == nil {
		return doc
	}
	for name, limit := range map[string]*float64{resources.CPUs: limits.Cpus, resources.Mem: limits.Mem, resources.Disk: limits.Disk} {
		switch {
		case limit == nil:
		case math.IsInf(*limit, 1):
			doc[name] = "inf"
		case name == resources.CPUs:
			doc[name] = strconv.FormatFloat(*limit, 'f', -1, 64)
		default:
			doc[name] = writeMiB(*limit)
		}
	}
	if limits.GetProcesses() > 0 {
		doc["processes"] = fmt.Sprint(limits.GetProcesses())
	}
	return doc
}

func (doc *taskDocument) writeNetwork(n model.Networked) {
	doc.Network = wordFor(parse.Networks, n.GetNetwork())
	doc.Hostname = n.GetHostname()
	for _, port := range n.GetPortMappings() {
		doc.Publish = append(doc.Publish, parse.FormatPortMapping(port))
	}
}

// writeMiB leaves the unit off a fraction, which with one would be cut to whole bytes.
func writeMiB(size float64) string {
	text := strconv.FormatFloat(size, 'f', -1, 64)
	if size == math.Trunc(size) {
		text += "Mi"
	}
	return text
}

func writeTime(span *durationpb.Duration) string {
	if span == nil {
		return ""
	}
	return span.AsDuration().String()
}

func wordFor[T ~int32](words map[string]T, value T) string {
	for word, meaning := range words {
		if meaning == value {
			return word
		}
	}
	return ""
}
