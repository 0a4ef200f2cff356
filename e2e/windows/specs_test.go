//go:build windows

package windows

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	containerdos "github.com/containerd/containerd/v2/pkg/os"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	cripb "k8s.io/cri-api/pkg/apis/runtime/v1"
)

var (
	// specRequests are written after what a kubelet sends on Windows.
	//go:embed testdata/requests.json
	specRequests string
	// containerdSpecs are what hack/windows/containerd-specs.sh printed.
	//go:embed testdata/containerd-specs.jsonl
	containerdSpecs string
)

// differences has the reason for each way in which our specs differ from containerd's. A key matches a spec's name and a field.
var differences = map[string]string{
	`additionalGids`:                   "Only Linux has group IDs.",
	`sandbox .*sandbox-log-directory$`: "The shim does not read it, and each supervisor is told its own log.",
	`sandbox .*podsandbox.image-name$`: "The shim does not read it.",
	`^hyper-v .*io.microsoft.virtualmachine.`: "A pod's own annotations are not passed on, since some of them give power over the host. " +
		"A Hyper-V pod's virtual machine therefore has the shim's default size.",
	`^shell-form container .process.env.Path=`:                   "Names match in any letter case on Windows, so the container's PATH replaces the image's Path. containerd passes both.",
	`^shell-form-replaced container .process.(args|commandLine)`: "The shim makes the same command line of the arguments.",
	`^two-cpu-settings container .*cpu.maximum$`:                 "The shim refuses two CPU settings, so only the one that Windows would prefer is kept.",
}

// flatten notes each value of a JSON document under its path. The order of variables means nothing.
func flatten(path string, value json.RawMessage, into map[string]string) {
	var object map[string]json.RawMessage
	var list []json.RawMessage
	var variables []string
	switch {
	case strings.HasSuffix(path, ".env") && json.Unmarshal(value, &variables) == nil:
		for _, variable := range variables {
			into[path+"."+variable] = "set"
		}
	case json.Unmarshal(value, &object) == nil:
		for key, inner := range object {
			flatten(path+"."+key, inner, into)
		}
	case json.Unmarshal(value, &list) == nil:
		for i, inner := range list {
			flatten(fmt.Sprint(path, ".", i), inner, into)
		}
	default:
		into[path] = string(value)
	}
}

func fieldsOf(t *testing.T, spec specs.Spec) map[string]string {
	text, err := json.Marshal(spec)
	require.NoError(t, err)
	fields := map[string]string{}
	flatten("", text, fields)
	return fields
}

// quoted is text as it stands in a JSON string.
func quoted(text string) string {
	encoded, _ := json.Marshal(text)
	return string(encoded[1 : len(encoded)-1])
}

// containerdSpec fills in what differs from run to run. containerd's code ran on a fake
// file system, so the sources of its mounts are resolved here, with its own function.
func containerdSpec(t *testing.T, name string, values *strings.Replacer) specs.Spec {
	for line := range strings.Lines(containerdSpecs) {
		var entry struct {
			Name string
			Spec specs.Spec
		}
		require.NoError(t, json.Unmarshal([]byte(values.Replace(line)), &entry))
		if entry.Name != name {
			continue
		}
		for i, mount := range entry.Spec.Mounts {
			if !strings.HasPrefix(mount.Source, `\\.\pipe\`) {
				source, err := containerdos.RealOS{}.ResolveSymbolicLink(mount.Source)
				require.NoError(t, err)
				entry.Spec.Mounts[i].Source = filepath.Clean(source)
			}
		}
		return entry.Spec
	}
	require.FailNow(t, "containerd has no spec of that name; run hack/windows/containerd-specs.sh", name)
	return specs.Spec{}
}

func TestOurSpecsAgreeWithThoseOfContainerd(t *testing.T) {
	n := newFakeNode(t).startDaemon()
	n.installCNI(t)
	for _, file := range []string{`token\token`, "hosts.txt", "termination.txt"} {
		require.NoError(t, writeFile(filepath.Join(n.dir, file), nil))
	}
	var requests []struct {
		Name, Handler  string
		Pod, Container json.RawMessage
		Image          v1.Config
	}
	require.NoError(t, json.Unmarshal([]byte(strings.NewReplacer("@DIR@", quoted(n.dir), "@ROOTED@", quoted(rooted(n.dir))).Replace(specRequests)), &requests))

	unused := maps.Clone(differences)
	compare := func(name string, theirs, ours map[string]string) {
		for _, field := range slices.Concat(slices.Collect(maps.Keys(theirs)), slices.Collect(maps.Keys(ours))) {
			if theirs[field] == ours[field] {
				continue
			}
			explained := false
			for pattern := range differences {
				if regexp.MustCompile(pattern).MatchString(name + " " + field) {
					explained = true
					delete(unused, pattern)
				}
			}
			assert.True(t, explained, "%s %s: containerd has %s, and we have %s", name, field, theirs[field], ours[field])
		}
	}
	for _, request := range requests {
		podConfig := &cripb.PodSandboxConfig{}
		config := &cripb.ContainerConfig{}
		require.NoError(t, protojson.Unmarshal(request.Pod, podConfig))
		require.NoError(t, protojson.Unmarshal(request.Container, config))
		request.Image.Env = append(request.Image.Env, idleVariable+"=1")
		image := n.push(request.Name+":1", request.Image)
		n.pull(image)
		config.Image = &cripb.ImageSpec{Image: image}
		pod := n.runPod(podConfig, request.Handler)
		id := n.startContainer(n.create(pod, config))

		ours := n.ociSpec(id)
		ours.Process.Env = slices.DeleteFunc(ours.Process.Env, func(variable string) bool { return variable == idleVariable+"=1" })
		sandbox := ours.Annotations[sandboxAnnotation]
		values := strings.NewReplacer(`C:\\dir`, quoted(n.dir), "@IMAGE@", image, "@SANDBOX@", sandbox, "@NAMESPACE@", strings.Join(n.hcs.names("namespaces"), ""))
		for name, spec := range map[string]specs.Spec{request.Name + " container": ours, request.Name + " sandbox": n.ociSpec(sandbox)} {
			compare(name, fieldsOf(t, containerdSpec(t, name, values)), fieldsOf(t, spec))
		}
		for _, container := range []string{id, sandbox} {
			require.Equal(t, request.Name == "hyper-v", contents(n.hcs.path("isolation", container)) == "HYPERVISOR")
		}
		n.removePod(pod)
	}
	require.Empty(t, unused, "these differences are gone")
}
