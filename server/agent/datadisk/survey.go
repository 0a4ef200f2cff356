package datadisk

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"tasklet/runtime"
	"tasklet/runtime/disk"
	"tasklet/runtime/wait"
	"tasklet/server/model"
	"tasklet/server/resources"
	"tasklet/server/versioned"
)

// runSurveys renews the baseline each time that the free room has changed by a good part.
func (g *guard) runSurveys() {
	const restPerWork = 4
	for {
		select {
		case <-g.ctx.Done():
			return
		case <-g.survey:
		}
		began := time.Now()
		g.renewBaseline()
		wait.Sleep(g.ctx, restPerWork*time.Since(began))
	}
}

func (g *guard) renewBaseline() {
	began, err := g.beginSurvey()
	if err != nil {
		return
	}
	holders, _ := g.measureHolders(g.ctx, began.At, workTimeout)
	g.measureIdleVolumes(holders)
	if !g.takeTurn(g.ctx) {
		return
	}
	defer g.endTurn()
	g.refillReserve()
	// The room is measured last, so that what tasks wrote meanwhile is not put down to others.
	survey, err := g.beginSurvey()
	if last := g.lastBaseline(); err != nil || last.At.After(began.At) || !last.Outdated(survey.Space) {
		return
	}
	survey.Holders = holders
	survey.Blurred = survey.BlurredSince(began.Space)
	g.setBaseline(survey)
	g.saveSurvey(survey)
	g.expectWrites() // so that a blurred survey is soon taken again
	if slices.ContainsFunc(disk.Resources, func(r disk.Resource) bool { return !g.gc.hasRoom(g.config.GC, r)() }) {
		wait.Signal(g.gc.wake)
	}
}

// writersSince lists the tasks that may have written to the disk since then, and whose files
// are still theirs. CRI containers have no sandbox, and are the kubelet's to evict.
func (g *guard) writersSince(since time.Time) []Task {
	return g.tasks.All(func(t *model.Task) bool {
		return t.Sandbox != "" && (!t.Ended() || !t.Done.Released && t.Outcome.FinishedAt.After(since))
	})
}

func requestedBytes(t Task) int64 { return t.Allocation().Request.Get(resources.Disk).Scalar.Bytes() }

// measureHolders spends at most timeLimit on each task and each volume that tasks write to,
// and takes what it has counted by then. It reports whether that was enough for all.
func (g *guard) measureHolders(ctx context.Context, since time.Time, timeLimit time.Duration) (holders map[runtime.ID]model.DiskHolder, whole bool) {
	holders = map[runtime.ID]model.DiskHolder{}
	whole = true
	var mu sync.Mutex
	var reading errgroup.Group
	reading.SetLimit(diskReaders)
	measure := func(id runtime.ID, requestBytes int64, usage func(context.Context) (runtime.DiskUsage, error)) {
		reading.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, timeLimit)
			defer cancel()
			used, _ := usage(ctx) // a task may have no sandbox yet
			mu.Lock()
			defer mu.Unlock()
			holders[id] = model.DiskHolder{Used: used, RequestBytes: requestBytes}
			whole = whole && ctx.Err() == nil
			return nil
		})
	}
	tasks := g.writersSince(since)
	for _, t := range tasks {
		measure(t.Incarnation(), requestedBytes(t), func(ctx context.Context) (runtime.DiskUsage, error) {
			unlinked := g.unlinkedUsage(ctx, t)
			files, err := g.filesUsage(ctx, t)
			return files.Plus(unlinked), err
		})
	}
	_ = reading.Wait()

	unusedOfGroups := map[runtime.ID]int64{}
	unusedOfVolumes := map[runtime.ID]int64{}
	for _, t := range tasks {
		unused := max(requestedBytes(t)-int64(holders[t.Incarnation()].Used.Bytes), 0)
		if t.Group != nil && len(t.Group.Volumes) > 0 {
			unusedOfGroups[t.Group.ID] += unused
		}
		for _, volume := range t.WritableVolumes() {
			unusedOfVolumes[volume] += unused
		}
	}
	for volume, unused := range unusedOfVolumes {
		measure(volume, unused, func(ctx context.Context) (runtime.DiskUsage, error) { return g.config.Volumes.Usage(ctx, volume) })
	}
	for group, unused := range unusedOfGroups {
		measure(group, unused, func(ctx context.Context) (runtime.DiskUsage, error) {
			return g.config.Disk.Usage(ctx, filepath.Join(g.config.SandboxDir, string(group)))
		})
	}
	_ = reading.Wait()
	return holders, whole
}

// beginSurvey returns a survey with everything but the holders.
func (g *guard) beginSurvey() (model.DiskSurvey, error) {
	space, err := g.config.Disk.Space(g.config.DataDir)
	survey := model.DiskSurvey{At: time.Now(), Space: space, Reserved: map[disk.Resource]int64{}}
	for _, r := range disk.Resources {
		survey.Reserved[r] = g.reserved(r)
	}
	return survey, err
}

// surveyFile lets the next daemon tell who filled the disk while none ran. If
// it is lost or torn, growth is counted from that daemon's start.
func (g *guard) surveyFile() string { return filepath.Join(g.config.DataDir, "disk-survey.json") }

func (g *guard) loadSurvey() model.DiskSurvey {
	text, _ := os.ReadFile(g.surveyFile())
	survey, _ := versioned.Decode[model.DiskSurvey](text)
	return survey
}

func (g *guard) saveSurvey(survey model.DiskSurvey) {
	if text, err := versioned.Encode(survey); err == nil {
		_ = os.WriteFile(g.surveyFile(), text, 0o600)
	}
}
