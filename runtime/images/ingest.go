package images

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"tasklet/runtime/crashpoint"
	"tasklet/runtime/wait"
)

// parallelLayers is how many layers of one image are downloaded and unpacked at once.
const parallelLayers = 6

// Stage is how far a layer has come.
type Stage int

// The stages, in order. A layer is unpacked during its download too.
const (
	Waiting Stage = iota
	Downloading
	Unpacking
	Done
)

// Step is news of one layer.
type Step struct {
	Layer        digest.Digest
	Stage        Stage
	Bytes, Total int64
}

// Progress is called from several goroutines at once, and must not block.
type Progress func(Step)

// source is a registry's repository, or an archive.
type source interface {
	documentSource
	// origin is the same for sources that are as quick as one another.
	origin() string
	// withBlob calls use with a layer's blob, which may still be arriving.
	withBlob(ctx context.Context, job layerJob, use func(context.Context, *spool) error) error
}

// ingest copies one image from a source into the store.
type ingest struct {
	*Store
	source   source
	progress Progress
}

// run makes the image's layers and then lists it. They are leased meanwhile, since until then no
// image keeps them from a collection. reader is as for add, and is called last.
func (in ingest) run(ctx context.Context, root ocispec.Descriptor, names []string, reader func() string) (Image, error) {
	plan, err := readPlan(ctx, in.source, root)
	if err != nil {
		return Image{}, err
	}
	image := plan.image
	in.mu.Lock()
	release := in.lease(image.Layers)
	in.mu.Unlock()
	if err = in.makeLayers(ctx, plan); err == nil {
		image, err = in.add(image, names, reader())
	}
	if err == nil || errors.Is(err, ErrNoRoom) {
		in.dropPartial(image.Layers)
	}
	release()
	if err != nil {
		in.requestCollect()
		in.Collect()
	}
	return image, err
}

// layerJob is the making of one layer.
type layerJob struct {
	name     LayerName
	blob     ocispec.Descriptor
	diffID   digest.Digest
	progress Progress
	// parents has the nearest first. They are there once awaitParents has succeeded.
	parents      []string
	awaitParents func() error
}

func (job layerJob) report(stage Stage, bytes int64) {
	job.progress(Step{Layer: job.blob.Digest, Stage: stage, Bytes: bytes, Total: job.blob.Size})
}

// makeLayers makes several layers at once, and fills in their sizes. They begin from the lowest, and
// one that waits for its parents gives up its turn.
func (in ingest) makeLayers(ctx context.Context, plan imagePlan) error {
	in.mu.Lock()
	sizes := in.listedLayers()
	in.mu.Unlock()
	for _, blob := range plan.blobs {
		in.progress(Step{Layer: blob.Digest, Stage: Waiting, Total: blob.Size})
	}
	group, ctx := errgroup.WithContext(ctx)
	turns := semaphore.NewWeighted(parallelLayers)
	previous := make(chan struct{})
	close(previous)
	var parents []string
	for i := range plan.image.Layers {
		if err := turns.Acquire(ctx, 1); err != nil {
			group.Go(func() error { return err })
			break
		}
		endTurn := sync.OnceFunc(func() { turns.Release(1) })
		layer := &plan.image.Layers[i]
		parentsDone := previous
		done := make(chan struct{})
		job := layerJob{name: layer.Name, blob: plan.blobs[i], diffID: plan.contents[i], progress: in.progress, parents: parents}
		job.awaitParents = func() error {
			endTurn()
			return wait.Closed(ctx, parentsDone)
		}
		group.Go(func() (err error) {
			if err := in.makeLayer(ctx, job); err != nil {
				return err
			}
			if err := job.awaitParents(); err != nil {
				return err
			}
			close(done)
			job.report(Done, job.blob.Size)
			if layer.DiskUsage = sizes[job.name]; layer.Inodes == 0 {
				layer.DiskUsage, err = in.config.Disk.Usage(ctx, in.layerDir(job.name))
			}
			return err
		})
		previous = done
		parents = append([]string{in.layerDir(job.name)}, parents...)
	}
	return group.Wait()
}

// layerWork tells apart the attempts at one layer that may run side by side. Pulls from one registry
// take turns, and so download a layer once. Those from different registries race, so that a slow
// registry holds up no other.
type layerWork struct {
	name   LayerName
	origin string
}

// makeLayer downloads and unpacks a layer, unless the store has it.
func (in ingest) makeLayer(ctx context.Context, job layerJob) error {
	work := layerWork{name: job.name, origin: in.source.origin()}
	unlock, err := in.making.Lock(ctx, work)
	if err != nil {
		return err
	}
	defer unlock()
	race, leave := in.joinRace(ctx, work)
	defer leave()
	if in.hasLayer(ctx, job.name) {
		return nil
	}
	err = in.source.withBlob(race, job, func(ctx context.Context, blob *spool) error { return in.unpack(ctx, job, blob) })
	if err != nil && in.hasLayer(ctx, job.name) {
		return nil // A pull from another registry has won.
	}
	return err
}

// joinRace gives a context that ends when another attempt has made the layer.
func (s *Store) joinRace(ctx context.Context, work layerWork) (race context.Context, leave func()) {
	race, cancel := context.WithCancel(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.racers[work] = cancel
	return race, func() {
		cancel()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.racers, work)
	}
}

func (s *Store) endRace(name LayerName) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for work, cancel := range s.racers {
		if work.name == name {
			cancel()
		}
	}
}

// hasLayer is for a layer that the caller has leased.
func (s *Store) hasLayer(ctx context.Context, name LayerName) bool {
	unlock, err := s.naming.Lock(ctx, name)
	if err != nil {
		return false
	}
	defer unlock()
	_, err = os.Stat(s.layerDir(name))
	return err == nil
}

// unpack makes a layer's files in a scratch folder. They have been checked against both digests,
// and are on disk, before the rename that names them. So a layer that has its name is whole, even
// after a power loss.
func (in ingest) unpack(ctx context.Context, job layerJob, blob *spool) error {
	work, err := in.workDir()
	if err != nil {
		return err
	}
	defer func() { _ = in.config.Layers.RemoveAll(work) }()
	// The directory has its final name from the start, since Windows derives a layer's ID from that name.
	into := Destination{
		Dir: filepath.Join(work, string(job.name)), Scratch: work,
		Parents: job.parents, AwaitParents: job.awaitParents, CheckRoom: func() error { return in.checkRoom(0) },
	}
	if err := os.Mkdir(into.Dir, 0o755); err != nil {
		return err
	}
	tar := newLayerStream(ctx, job, blob, into.CheckRoom)
	err = in.config.Layers.Unpack(ctx, into, tar)
	if err := tar.finish(err); err != nil {
		return fmt.Errorf("cannot unpack the layer %s: %w", job.blob.Digest, err)
	}
	return in.nameLayer(ctx, into.Dir, job.name)
}

func (s *Store) nameLayer(ctx context.Context, dir string, name LayerName) error {
	unlock, err := s.naming.Lock(ctx, name)
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := os.Stat(s.layerDir(name)); err == nil {
		return nil
	}
	defer crashpoint.Around(crashpoint.Rename, "layer")()
	if err := os.Rename(dir, s.layerDir(name)); err != nil {
		return err
	}
	defer s.endRace(name)
	return s.config.Layers.FlushNames(s.LayersDir())
}
