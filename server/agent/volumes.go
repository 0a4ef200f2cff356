package agent

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/volumes"
	"tasklet/server/model"
)

// Volumes is the calls that show and remove named volumes. Which tasks have a
// volume is a function of the live tasks, and is not stored.
type Volumes struct {
	*core
	table *taskTable
}

// List leaves out a volume whose description cannot be read.
func (v *Volumes) List() []*pb.NamedVolume {
	stored, err := v.volumes.List()
	if err != nil {
		slog.Warn("cannot list every volume", "error", err)
	}
	users := v.users()
	var views []*pb.NamedVolume
	for _, volume := range stored {
		views = append(views, v.view(volume, users[volume.Key]))
	}
	return views
}

// Get also measures the volume.
func (v *Volumes) Get(ctx context.Context, key volumes.Key) (*pb.NamedVolume, error) {
	if err := model.CheckVolumeKey(key); err != nil {
		return nil, err
	}
	volume, err := v.volumes.Get(key)
	if err != nil {
		return nil, volumeError("read", key, err)
	}
	used, err := v.volumes.Usage(ctx, key.ID())
	if err != nil {
		return nil, volumeError("measure", key, err)
	}
	view := v.view(volume, v.users()[key])
	view.SizeBytes = used.Bytes
	return view, nil
}

// Remove refuses a volume that a live task has. A task that is admitted just after
// that check cannot claim the volume until it has gone, and then makes a new one.
func (v *Volumes) Remove(ctx context.Context, key volumes.Key) error {
	if err := model.CheckVolumeKey(key); err != nil {
		return err
	}
	return volumeError("remove", key, v.volumes.Remove(ctx, key, func() error {
		users := v.users()[key]
		if len(users) == 0 {
			return nil
		}
		return status.Errorf(codes.FailedPrecondition, "the volume %q is in use by the task %q of the framework %q; kill that first",
			key.Name, users[0].GetTaskId(), users[0].GetFrameworkId())
	}))
}

func volumeError(verb string, key volumes.Key, err error) error {
	_, isStatus := status.FromError(err)
	switch {
	case isStatus:
		return err
	case errors.Is(err, fs.ErrNotExist):
		return status.Errorf(codes.NotFound, "there is no volume %q; `taskctl volume ls` lists them", key.Name)
	default:
		// Not UNAVAILABLE, at which a client would try again for minutes.
		return status.Errorf(codes.Internal, "cannot %s the volume %q: %v", verb, key.Name, err)
	}
}

func (v *Volumes) view(volume volumes.Volume, users []*pb.NamedVolume_User) *pb.NamedVolume {
	view := &pb.NamedVolume{Name: volume.Name, Owner: volume.Owner, Path: volume.Source(v.volumes.Dir), UsedBy: users}
	if !volume.CreatedAt.IsZero() {
		view.CreateTime = timestamppb.New(volume.CreatedAt)
	}
	return view
}

// users has the live tasks of each volume, in order.
func (v *Volumes) users() map[volumes.Key][]*pb.NamedVolume_User {
	users := map[volumes.Key][]*pb.NamedVolume_User{}
	v.mu.Lock()
	for t := range v.table.live.tasks {
		for _, mount := range t.NeededVolumes() {
			key := model.VolumeKey(mount)
			users[key] = append(users[key], &pb.NamedVolume_User{FrameworkId: t.Framework, TaskId: t.Spec.GetId()})
		}
	}
	v.mu.Unlock()
	compare := func(a, b *pb.NamedVolume_User) int {
		return cmp.Or(cmp.Compare(a.GetFrameworkId(), b.GetFrameworkId()), cmp.Compare(a.GetTaskId(), b.GetTaskId()))
	}
	for key, list := range users {
		slices.SortFunc(list, compare)
		users[key] = slices.CompactFunc(list, func(a, b *pb.NamedVolume_User) bool { return compare(a, b) == 0 })
	}
	return users
}

// removeLater goes on removing what is left of a volume until it has gone.
func (c *core) removeLater(dir string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.retryInBackground("remove what is left of a volume", func(context.Context) error { return c.config.Disk.RemoveTree(dir) })
}

// volumeUsers describes the live tasks that have a volume, apart from one. The caller must hold mu.
func (tt *taskTable) volumeUsers(key volumes.Key, but *task) (users runtime.VolumeUsers) {
	for t := range tt.live.tasks {
		for _, mount := range t.Spec.GetVolumes() {
			if t != but && model.VolumeKey(mount) == key {
				users.Writer = users.Writer || !mount.GetReadOnly() && t.Phase() == runtime.Running
				users.DynamicUser = cmp.Or(users.DynamicUser, t.DynamicUser)
			}
		}
	}
	return users
}

// allowClaims lets the runtime make and prepare the volumes of a task that it starts.
func (w *workers) allowClaims(t *task, launch *runtime.Launch) {
	for i, mount := range t.Spec.GetVolumes() {
		key := model.VolumeKey(mount)
		launch.Volumes[i].Claim = func(ctx context.Context) (runtime.VolumeUsers, func(), error) {
			release, err := w.volumes.Claim(ctx, key)
			w.mu.Lock()
			defer w.mu.Unlock()
			return w.table.volumeUsers(key, t), release, err
		}
	}
}

// dynamicUserFor picks the user of those of a launch's tasks that are to have a dynamic
// one. The files of a volume have one owner, so that is the user of the live tasks
// with which they share a volume, if there are any. The caller must hold mu.
func (ad *admission) dynamicUserFor(tasks []*model.Accepted) (runtime.UserID, error) {
	if shared, err := ad.userOfVolumes(tasks); shared != 0 || err != nil {
		return shared, err
	}
	return ad.users.Allocate()
}

// userOfVolumes is zero if no live task with a dynamic user has a volume of those tasks. The caller must hold mu.
func (ad *admission) userOfVolumes(tasks []*model.Accepted) (runtime.UserID, error) {
	var shared runtime.UserID
	var sharedThrough string
	for _, t := range tasks {
		for _, mount := range t.Spec.GetVolumes() {
			switch user := ad.table.volumeUsers(model.VolumeKey(mount), nil).DynamicUser; {
			case user == 0:
			case shared == 0:
				shared = user
				sharedThrough = mount.GetName()
			case user != shared:
				return 0, status.Errorf(codes.FailedPrecondition,
					"the volumes %q and %q are in use by different dynamic users, and a task can be only one; give it a user, such as root",
					sharedThrough, mount.GetName())
			}
		}
	}
	return shared, nil
}

// userIsShared reports whether a live task has an ended one's dynamic user, as another member
// of its group or through a volume. The caller must hold mu.
func (tt *taskTable) userIsShared(ended *task) bool {
	if len(ended.Spec.GetVolumes()) == 0 && !ended.inGroup() {
		return false
	}
	for t := range tt.live.tasks {
		if t.ReservedUser() == ended.ReservedUser() {
			return true
		}
	}
	return false
}
