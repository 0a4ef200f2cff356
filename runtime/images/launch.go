package images

import (
	"context"
	"fmt"
	"slices"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"tasklet/runtime"
	"tasklet/runtime/redact"
)

// Obtain finds or pulls an image, and keeps its layers until release. Once they
// are mounted, that keeps them. An image that is private to other frameworks counts as absent.
func (s *Store) Obtain(ctx context.Context, ref string, policy runtime.PullPolicy, credentials Credentials) (image Image, release func(), err error) {
	const mostPulls = 3 // it can be removed as soon as it is there
	name := ref
	for pulls := 0; ; pulls++ {
		if policy != runtime.PullAlways || pulls > 0 {
			if image, release, err = s.findAndLease(name, credentials.Framework); err == nil {
				s.touch(image.ID)
				return image, release, nil
			} else if policy == runtime.PullNever || pulls == mostPulls {
				return image, nil, fmt.Errorf("%w; pull it first", err)
			}
		}
		if image, err = s.Pull(ctx, ref, credentials, nil); err != nil {
			return image, nil, err
		}
		name = image.ID.String()
	}
}

// FindFor is Find for a framework, which does not see the images that are private to others.
func (s *Store) FindFor(ref, framework string) (Image, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.findFor(ref, framework)
}

func (s *Store) findFor(ref, framework string) (Image, error) {
	image, err := s.find(ref)
	if err == nil && !image.isOpenTo(framework) {
		return Image{}, fmt.Errorf("%w for the framework %.80q: %.200q was pulled with credentials of another", ErrNotFound, framework, redact.ImageName(ref))
	}
	return image, err
}

// findAndLease does both under one lock, so that the image cannot be removed in between.
func (s *Store) findAndLease(ref, framework string) (image Image, release func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if image, err = s.findFor(ref, framework); err != nil {
		return image, nil, err
	}
	return image, s.lease(image.Layers), nil
}

// Argv is what a container without a Shell command runs.
func Argv(launch runtime.Launch, image ocispec.ImageConfig) []string {
	args := launch.Container.Args
	if len(launch.Argv) > 0 {
		return slices.Concat(launch.Argv, args)
	} else if len(args) == 0 {
		args = image.Cmd
	}
	if slices.Equal(image.Entrypoint, []string{""}) { // how a Dockerfile drops an inherited one
		return args
	}
	return slices.Concat(image.Entrypoint, args)
}
