package cri

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"time"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
	"tasklet/runtime/images"
	"tasklet/server/model"
	"tasklet/server/rpcerror"
)

type imageService struct {
	pb.UnimplementedImageServiceServer
	store *images.Store
	rt    runtime.Containers
}

func viewImage(image images.Image) *pb.Image {
	view := &pb.Image{Id: image.ID.String(), RepoTags: image.Tags(), RepoDigests: image.Digests(), Size: image.Bytes(), Spec: &pb.ImageSpec{Image: image.ID.String()}}
	view.Pinned = image.Imported()
	user, _, _ := strings.Cut(image.Config.User, ":")
	if uid, err := strconv.ParseInt(user, 10, 64); err == nil {
		view.Uid = &pb.Int64Value{Value: uid}
	} else {
		view.Username = user
	}
	return view
}

func (s *imageService) list(filter *pb.ImageFilter) (list []*pb.Image) {
	name := filter.GetImage().GetImage()
	wanted, _ := s.store.Find(name)
	for _, image := range s.store.List() {
		if name == "" || image.ID == wanted.ID {
			list = append(list, viewImage(image))
		}
	}
	return list
}

func (s *imageService) ListImages(_ context.Context, req *pb.ListImagesRequest) (*pb.ListImagesResponse, error) {
	return &pb.ListImagesResponse{Images: s.list(req.GetFilter())}, nil
}

func (s *imageService) StreamImages(req *pb.StreamImagesRequest, stream pb.ImageService_StreamImagesServer) error {
	return inBatches(s.list(req.GetFilter()), func(batch []*pb.Image) error { return stream.Send(&pb.StreamImagesResponse{Images: batch}) })
}

// ImageStatus answers with no image, and no error, for one that is absent.
func (s *imageService) ImageStatus(_ context.Context, req *pb.ImageStatusRequest) (*pb.ImageStatusResponse, error) {
	image, err := s.store.Find(req.GetImage().GetImage())
	if errors.Is(err, images.ErrNotFound) {
		return &pb.ImageStatusResponse{}, nil
	}
	answer := &pb.ImageStatusResponse{Image: viewImage(image)}
	if req.GetVerbose() {
		text, _ := json.Marshal(map[string]ocispec.Image{"imageSpec": {Config: image.Config}})
		answer.Info = map[string]string{"info": string(text)}
	}
	return answer, err
}

func (s *imageService) PullImage(ctx context.Context, req *pb.PullImageRequest) (*pb.PullImageResponse, error) {
	if handler := req.GetImage().GetRuntimeHandler(); handler != "" {
		if err := s.rt.CheckPlace(handler, ""); err != nil {
			return nil, rpcerror.From(err)
		}
	}
	credentials, err := credentialsOf(req.GetAuth())
	if err != nil {
		return nil, err
	}
	image, err := s.store.Pull(ctx, req.GetImage().GetImage(), credentials, nil)
	if err == nil {
		err = s.store.LeaveToKubelet(image.ID)
	}
	return &pb.PullImageResponse{ImageRef: image.ID.String()}, rpcerror.From(err)
}

func credentialsOf(auth *pb.AuthConfig) (images.Credentials, error) {
	credentials := images.Credentials{
		Framework: model.CRIFramework,
		Username:  auth.GetUsername(), Password: auth.GetPassword(), IdentityToken: auth.GetIdentityToken(), BearerToken: auth.GetRegistryToken(),
	}
	address := strings.TrimPrefix(strings.TrimPrefix(auth.GetServerAddress(), "https://"), "http://")
	credentials.Host, _, _ = strings.Cut(address, "/")
	if auth.GetAuth() != "" && credentials.Username == "" {
		plain, err := base64.StdEncoding.DecodeString(strings.TrimSpace(auth.GetAuth()))
		var paired bool
		if credentials.Username, credentials.Password, paired = strings.Cut(string(plain), ":"); err != nil || !paired {
			return credentials, invalid("auth must be USER:PASSWORD in base64")
		}
	}
	return credentials, nil
}

func (s *imageService) RemoveImage(_ context.Context, req *pb.RemoveImageRequest) (*pb.RemoveImageResponse, error) {
	_, err := s.store.Remove(req.GetImage().GetImage())
	return &pb.RemoveImageResponse{}, unlessGone(rpcerror.From(err))
}

// ImageFsInfo names no file system for containers, which tells the kubelet that it is the same.
func (s *imageService) ImageFsInfo(context.Context, *pb.ImageFsInfoRequest) (*pb.ImageFsInfoResponse, error) {
	volume, err := s.rt.Volume()
	return &pb.ImageFsInfoResponse{ImageFilesystems: []*pb.FilesystemUsage{filesystemUsage(volume, s.store.Usage(), time.Now())}}, rpcerror.From(err)
}
