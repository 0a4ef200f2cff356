package translate

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/distribution/reference"
	"google.golang.org/protobuf/proto"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/dockerconfig"
	"tasklet/server/model"
)

// container gives nil for a task with no image.
func container(info *mesos.ContainerInfo) (*pb.Container, error) {
	docker := info.GetDocker()
	image := info.GetMesos().GetImage()
	switch {
	case info == nil:
		return nil, nil
	case isDocker(info) && docker == nil:
		return nil, errors.New("a container of the type DOCKER needs `docker`")
	case isDocker(info):
		return fromImage(docker.GetImage(), docker.GetForcePullImage()), nil
	case image == nil && docker != nil:
		return nil, errors.New("a container with `docker` must have the type DOCKER")
	case image == nil:
		return nil, nil
	case image.GetType() != mesos.Image_DOCKER:
		return nil, unsupported("an appc image", "use a Docker image")
	case image.GetDocker().GetCredential() != nil:
		return nil, unsupported("an image's credential, which Mesos itself never used,", "leave it out")
	}
	c := fromImage(image.GetDocker().GetName(), !image.GetCached())
	var err error
	c.RegistryLogin, err = registryLogin(image.GetDocker())
	return c, err
}

// registryLogin passes on only the login for the image's own registry. It runs no credential helper,
// which would let a framework use the shim's.
func registryLogin(image *mesos.Image_Docker) (*pb.RegistryLogin, error) {
	if image.GetConfig() == nil {
		return nil, nil
	}
	secret := cmp.Or(image.GetConfig().GetValue(), &mesos.Unsupported_SecretValue{})
	if encoded := image.GetConfig().GetEncodedValue(); encoded != nil && proto.Unmarshal(encoded, secret) != nil || secret.Data == nil {
		return nil, unsupported("the secret by reference in the image's config", "give the secret's value")
	}
	config, err := dockerconfig.Parse(string(secret.GetData()))
	if err != nil {
		return nil, fmt.Errorf("the image's config: %w", err)
	}
	name, err := reference.ParseDockerRef(strings.TrimSpace(image.GetName()))
	if err != nil {
		return nil, nil //nolint:nilerr // The node says what is wrong with the name.
	}
	credentials, err := config.FindInFile(name.Name())
	return model.RegistryLogin(credentials), err
}

func isDocker(info *mesos.ContainerInfo) bool {
	return info != nil && info.GetType() == mesos.ContainerInfo_DOCKER
}

func fromImage(name string, alwaysPull bool) *pb.Container {
	if alwaysPull {
		return &pb.Container{Image: name, PullPolicy: pb.PullPolicy_PULL_POLICY_ALWAYS}
	}
	return &pb.Container{Image: name}
}

// setImageArguments is for a command with no shell, in a container of the type MESOS.
// With a value, its arguments begin with argv[0].
func setImageArguments(spec *pb.TaskSpec, info *mesos.TaskInfo) {
	program := info.GetCommand().GetValue()
	arguments := info.GetCommand().GetArguments()
	if program == "" {
		spec.Container.Args = arguments
		return
	}
	if len(arguments) > 0 {
		arguments = arguments[1:]
	}
	spec.Command.Program = ""
	spec.Command.Argv = append([]string{program}, arguments...)
}
