package taskapi

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/images"
	"tasklet/server/model"
	"tasklet/server/rpcerror"
)

// maxFrameworkIDBytes bounds what is stored with a private image.
const maxFrameworkIDBytes = 255

type imageService struct {
	pb.UnimplementedImageServiceServer
	store *images.Store
}

func viewImage(image images.Image) *pb.Image {
	view := &pb.Image{Id: image.ID.String(), Tags: image.Tags(), Digests: image.Digests(), SizeBytes: image.Bytes()}
	if !image.Created.IsZero() {
		view.CreateTime = timestamppb.New(image.Created)
	}
	return view
}

func (s *imageService) ListImages(context.Context, *pb.ListImagesRequest) (*pb.ListImagesResponse, error) {
	list := &pb.ListImagesResponse{}
	for _, image := range s.store.List() {
		list.Images = append(list.Images, viewImage(image))
	}
	return list, nil
}

func (s *imageService) RemoveImage(_ context.Context, req *pb.RemoveImageRequest) (*pb.RemoveImageResponse, error) {
	image, err := s.store.Untag(req.GetName())
	return &pb.RemoveImageResponse{Image: viewImage(image)}, rpcerror.From(err)
}

func (s *imageService) PullImage(req *pb.PullImageRequest, stream pb.ImageService_PullImageServer) error {
	login := cmp.Or(req.GetLogin(), &pb.RegistryLogin{Username: req.GetUsername(), Password: req.GetPassword()})
	credentials := model.Credentials(cmp.Or(req.GetFrameworkId(), model.DefaultFramework), login)
	if len(credentials.Framework) > maxFrameworkIDBytes {
		return status.Errorf(codes.InvalidArgument, "a framework's ID has at most %d bytes", maxFrameworkIDBytes)
	}
	image, err := s.store.FindFor(req.GetName(), credentials.Framework)
	if err != nil || !req.GetIfAbsent() {
		progress, finish := relay(func(layer *pb.LayerProgress) {
			_ = stream.Send(&pb.PullImageResponse{Event: &pb.PullImageResponse_Progress{Progress: layer}})
		})
		image, err = s.store.Pull(stream.Context(), req.GetName(), credentials, progress)
		finish()
	}
	if err != nil {
		return rpcerror.From(err)
	}
	return stream.Send(&pb.PullImageResponse{Event: &pb.PullImageResponse_Image{Image: viewImage(image)}})
}

func (s *imageService) CheckLogin(ctx context.Context, req *pb.CheckLoginRequest) (*pb.CheckLoginResponse, error) {
	credentials := model.Credentials("", req.GetLogin())
	if credentials.IsEmpty() {
		return nil, status.Error(codes.InvalidArgument, "the login has no password or token")
	}
	return &pb.CheckLoginResponse{}, rpcerror.From(s.store.CheckLogin(ctx, req.GetRegistry(), credentials))
}

func (s *imageService) ImportImages(stream pb.ImageService_ImportImagesServer) error {
	first, err := stream.Recv()
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	progress, finish := relay(func(layer *pb.LayerProgress) {
		_ = stream.Send(&pb.ImportImagesResponse{Event: &pb.ImportImagesResponse_Progress{Progress: layer}})
	})
	imported, err := s.store.Import(stream.Context(), &upload{stream: stream, rest: first.GetData()}, first.GetName(), progress)
	finish()
	for _, image := range imported {
		_ = stream.Send(&pb.ImportImagesResponse{Event: &pb.ImportImagesResponse_Image{Image: viewImage(image)}})
	}
	return rpcerror.From(err)
}

type upload struct {
	stream pb.ImageService_ImportImagesServer
	rest   []byte
}

func (u *upload) Read(buffer []byte) (int, error) {
	for len(u.rest) == 0 {
		next, err := u.stream.Recv()
		if err != nil {
			return 0, err
		}
		u.rest = next.GetData()
	}
	n := copy(buffer, u.rest)
	u.rest = u.rest[n:]
	return n, nil
}

var layerStages = map[images.Stage]pb.LayerStage{
	images.Waiting:     pb.LayerStage_LAYER_STAGE_WAITING,
	images.Downloading: pb.LayerStage_LAYER_STAGE_DOWNLOADING,
	images.Unpacking:   pb.LayerStage_LAYER_STAGE_UNPACKING,
	images.Done:        pb.LayerStage_LAYER_STAGE_DONE,
}

// relay sends each layer's latest step ten times a second, so a slow client
// slows no pull. finish sends the rest.
func relay(send func(*pb.LayerProgress)) (progress images.Progress, finish func()) {
	var mu sync.Mutex
	var pending []images.Step
	var sender sync.WaitGroup
	over := make(chan struct{})
	sender.Go(func() {
		for last := false; !last; {
			select {
			case <-over:
				last = true
			case <-time.After(100 * time.Millisecond):
			}
			mu.Lock()
			steps := pending
			pending = nil
			mu.Unlock()
			for _, step := range steps {
				send(&pb.LayerProgress{Digest: step.Layer.String(), Stage: layerStages[step.Stage], Bytes: uint64(step.Bytes), TotalBytes: uint64(step.Total)})
			}
		}
	})
	progress = func(step images.Step) {
		mu.Lock()
		defer mu.Unlock()
		if i := slices.IndexFunc(pending, func(earlier images.Step) bool { return earlier.Layer == step.Layer }); i >= 0 {
			pending[i] = step
		} else {
			pending = append(pending, step)
		}
	}
	return progress, func() {
		close(over)
		sender.Wait()
	}
}
