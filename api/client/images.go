package client

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	pb "tasklet/api/tasklet/v1"
)

// Pull downloads an image, and begins again if the daemon restarts.
func (c *Client) Pull(ctx context.Context, req *pb.PullImageRequest, progress func(*pb.LayerProgress)) (image *pb.Image, err error) {
	err = c.retry(ctx, func(daemon *peer.Peer) error {
		stream, err := c.Images.PullImage(ctx, req, grpc.Peer(daemon))
		for err == nil {
			var answer *pb.PullImageResponse
			if answer, err = stream.Recv(); answer.GetProgress() != nil {
				progress(answer.GetProgress())
			} else if answer.GetImage() != nil {
				image = answer.GetImage()
			}
		}
		return unlessEOF(err)
	})
	return image, err
}

func unlessEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// Import sends an archive of images. name may be empty.
func (c *Client) Import(ctx context.Context, archive io.Reader, name string, progress func(*pb.LayerProgress)) (images []*pb.Image, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.Images.ImportImages(ctx)
	if err != nil {
		return nil, err
	}
	// A failure to send shows in Recv, with its cause.
	for req := (&pb.ImportImagesRequest{Name: name}); stream.Send(req) == nil; {
		data := make([]byte, 256<<10)
		n, err := io.ReadFull(archive, data)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, err
		}
		req = &pb.ImportImagesRequest{Data: data[:n]}
	}
	for err = stream.CloseSend(); err == nil; {
		var answer *pb.ImportImagesResponse
		if answer, err = stream.Recv(); answer.GetProgress() != nil {
			progress(answer.GetProgress())
		} else if answer.GetImage() != nil {
			images = append(images, answer.GetImage())
		}
	}
	return images, unlessEOF(err)
}
