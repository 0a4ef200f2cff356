//go:build linux

package chaos

import (
	"fmt"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/chaos/checker"
	"tasklet/e2e/podbed"
	"tasklet/e2e/registry"
	"tasklet/e2e/testbed"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime/crashpoint"
)

// place is one passage of a program through a crash point.
type place struct {
	crashpoint.Point
	// visit counts the earlier ones in the same scene.
	visit int
}

func placeOf(point crashpoint.Point, visit int) place {
	point.PID = 0
	return place{point, visit}
}

func (p place) String() string {
	return fmt.Sprintf("%s %s %s %s #%d", p.Program, map[bool]string{false: "before", true: "after"}[p.After], p.Effect, p.Detail, p.visit)
}

// visits numbers the passages through each point.
type visits map[place]int

func (v visits) next(point crashpoint.Point) place {
	defer func() { v[placeOf(point, 0)]++ }()
	return placeOf(point, v[placeOf(point, 0)])
}

// scene sets the stage, and returns the part that is to be interrupted.
type scene func(*world) (play func())

var exits = script{Plan: checker.Plan{Fate: checker.Exits, Code: 7, Slots: 1}, life: 20 * time.Millisecond}

// running launches a task with no token, so that its record goes as soon as it can.
func running(w *world, f framework) *task {
	s := stays
	s.stubborn, s.spawns = true, true
	t := w.newTask(f, s)
	w.tokenLife = 0
	require.True(w.t, t.launch(false))
	return t
}

var scenes = []struct {
	name string
	set  scene
}{
	{"launch and acknowledge", func(w *world) func() {
		w.tokenLife = time.Second
		return func() {
			if t := w.newTask(standing[1], exits); t.launch(false) {
				t.finish()
			}
		}
	}},
	{"group", func(w *world) func() {
		w.tokenLife = time.Second
		members := []*task{w.newTask(standing[0], exits), w.newTask(standing[0], stays)}
		members[0].fetch(int(w.names.Load()))
		return func() {
			if w.launchGroup(members, pb.Network_NETWORK_CNI) {
				members[0].finish()
				members[1].finish()
			}
		}
	}},
	{"update and drain", func(w *world) func() {
		t := running(w, standing[0])
		return func() { t.resize(2); w.drain(t.finish) }
	}},
	{"replace the keeper", func(w *world) func() {
		t, old := running(w, standing[0]), w.keeper
		w.keeper = 0
		return func() {
			w.during(checker.KillKeeper, "", func() { assert.NoError(w.t, unix.Kill(old, unix.SIGKILL)) })
			t.kill()
			t.finish()
		}
	}},
	{"run out of memory", func(w *world) func() {
		t := w.newTask(standing[1], script{Plan: checker.Plan{Fate: checker.Overeats}, life: 50 * time.Millisecond})
		w.tokenLife = 0
		require.True(w.t, t.launch(false))
		return t.finish
	}},
	{"kill", func(w *world) func() {
		t := running(w, standing[1])
		return func() { t.kill(); t.finish() }
	}},
	{"register", func(w *world) func() {
		f := framework{id: w.newName("framework")}
		return func() { w.register(f); w.teardown(f) }
	}},
	{"teardown", func(w *world) func() {
		f := framework{id: w.newName("framework")}
		w.register(f)
		t := running(w, f)
		return func() { w.abandon(f, []*task{t}) }
	}},
	{"pull", func(w *world) func() {
		name := w.newName("image")
		image := w.Registry.Push(name, registry.Image(w.t, v1.Config{}, podbed.Base(w.t), registry.Layer(w.t, []registry.File{registry.Text("name", name)})))
		return func() { w.pull(image); w.removeImage(image) }
	}},
	{"volume", func(w *world) func() {
		w.tokenLife = time.Second
		return func() { w.useVolume(standing[0], false) }
	}},
	{"pod", podScene},
}

func podScene(w *world) func() {
	return func() {
		p := w.runPod(cri.NamespaceMode_POD)
		if c := p.create(stays); c != nil {
			c.start(p.ctx)
			c.look()
		}
		p.remove()
	}
}

// blow is done to a program that waits at a point. It calls resume to let it go on.
type blow func(w *world, at place, resume func())

func killThere(w *world, at place, resume func()) {
	switch {
	case at.Program != "taskletd": // the keeper, or its launcher
		w.crash(checker.KillKeeper, at.String(), resume)
	case w.keeper == 0: // the last is dead, and the next may not have started yet
		w.during(checker.KillBoth, "", func() { w.crash(checker.KillDaemon, at.String(), resume) })
	default:
		w.crash(checker.KillDaemon, at.String(), resume)
	}
}

// starveThere is for the keeper: unlike the daemon, it cannot leave a step for a later try.
func starveThere(w *world, _ place, resume func()) {
	w.starve(w.keeper, noDescriptors, func() {
		resume()
		time.Sleep(100 * time.Millisecond)
	})
}

// perform plays a scene until the node is clean again, and strikes at the first
// place that is wanted. It reports whether there was one.
func (w *world) perform(set scene, wanted func(place) bool, strike blow) (reached bool) {
	former := w.keeper
	play, seen, at := set(w), visits{}, place{}
	replacing := w.keeper == 0
	sprung, disarm := w.points.trap(func(point crashpoint.Point) bool {
		if replacing && (point.PID == former || point.Program == launchapi.LauncherName) {
			return false // it may be of the keeper that the scene kills
		}
		at = seen.next(point)
		return wanted(at)
	})
	defer disarm()
	played := make(chan struct{})
	go func() {
		defer close(played)
		play()
		w.await(w.t.Context(), func() bool {
			records, _ := w.Records().IDs()
			return len(records) <= len(standing)
		})
	}()
	select {
	case point := <-sprung:
		if reached = true; point.Program == "tasklet-keeper" {
			w.keeper = point.PID
		}
		strike(w, at, disarm)
		<-played
	case <-played:
		disarm()
	}
	if replacing { // one that is starved as it starts gives way to the next
		w.keeper = w.KeeperPID(w.t)
	}
	if !w.awaitClean() {
		w.t.Logf("after a blow at: %v", at)
		requireNoViolation(w.t, w.judge())
	}
	return reached
}

// strikeAt tries a few times: some places depend on a race, such as how often a dying process is signalled.
func (w *world) strikeAt(set scene, target place, strike blow) (reached bool) {
	for try := 0; try < 3 && !reached; try++ {
		reached = w.perform(set, func(p place) bool { return p == target }, strike)
	}
	return reached
}

// TestWalk plays each scene once to learn its crash points, and then once for
// each, with a kill there.
func TestWalk(t *testing.T) {
	reached, played := map[crashpoint.Effect]bool{}, 0
	for _, scene := range scenes {
		t.Run(scene.name, func(t *testing.T) {
			w := newCampaign(t, testbed.Bin, 1).world
			var places, missed []place
			w.perform(scene.set, func(p place) bool {
				if p.Detail != "hello" { // the daemon's ping, which changes nothing
					places = append(places, p)
				}
				return false
			}, nil)
			for _, target := range places {
				if !w.strikeAt(scene.set, target, killThere) {
					missed = append(missed, target)
					continue
				}
				if reached[target.Effect] = true; target.Program == "tasklet-keeper" {
					w.strikeAt(scene.set, target, starveThere)
				}
			}
			fmt.Printf("driver %s, %s: killed at %d places; did not come again to %q\n", w.Driver, scene.name, len(places)-len(missed), missed)
			requireNoViolation(t, w.judge())
			require.Less(t, len(missed), len(places)/4)
			played++
		})
	}
	for effect := range crashpoint.Effects {
		otherDriver := effect == crashpoint.StartUnit || effect == crashpoint.StopUnit
		if testbed.Driver() == "systemd" {
			otherDriver = effect == crashpoint.MakeCgroup
		}
		require.True(t, reached[effect] || otherDriver || played < len(scenes), "no scene reaches %v", effect)
	}
}

// The keeper watches for no OOM of a container's, and reads the kernel's count only at its end.
func TestAnOOMIsReportedByAKeeperWithoutDescriptors(t *testing.T) {
	w := newCampaign(t, testbed.Bin, 1).world
	overeat := func(w *world) func() {
		p := w.runPod(cri.NamespaceMode_NODE)
		c := p.create(script{Plan: checker.Plan{Fate: checker.Overeats}})
		return func() {
			c.start(p.ctx)
			w.await(p.ctx, c.look)
			p.remove()
		}
	}
	require.True(t, w.perform(overeat, func(p place) bool { return p.Effect == crashpoint.Settle }, starveThere))
	requireNoViolation(t, w.judge())
}
