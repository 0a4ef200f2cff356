package agent

import (
	"context"

	"tasklet/runtime"
	"tasklet/server/model"
)

// PodHooks lets others take part in the steps of a CRI pod that its clients do not see.
// Its methods may block, and may call Pods for other containers than the one at hand.
type PodHooks interface {
	// HoldNewPlugins lasts from before a pod or container is made until the PodFrontend has been told of it.
	HoldNewPlugins() (release func())
	// PodOpened is called when a pod has its network. Its error fails the pod.
	PodOpened(ctx context.Context, opened PodStatus) error
	// PodStopping is called when its containers have ended, and it still has its network.
	PodStopping(ctx context.Context, id runtime.ID)
	// ContainerPrepared is called for each but an init. It returns the container's Notes.CRINotes. Its error fails the container.
	ContainerPrepared(ctx context.Context, t model.Task, spec ContainerSpec) (criNotes string, err error)
}

type noHooks struct{}

func (noHooks) HoldNewPlugins() func()                     { return func() {} }
func (noHooks) PodOpened(context.Context, PodStatus) error { return nil }
func (noHooks) PodStopping(context.Context, runtime.ID)    {}

func (noHooks) ContainerPrepared(_ context.Context, t model.Task, _ ContainerSpec) (string, error) {
	return t.Notes.CRINotes, nil
}

// SetHooks must be called before clients are served.
func (ps *Pods) SetHooks(hooks PodHooks) { ps.podHooks.Store(&hooks) }

func (ps *Pods) hooks() PodHooks {
	if hooks := ps.podHooks.Load(); hooks != nil {
		return *hooks
	}
	return noHooks{}
}
