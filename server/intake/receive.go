package intake

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"tasklet/api/footprint"
	"tasklet/api/mtls"
)

// docs/reference/limits.md lists these.
const (
	maxRequestBytes = 4 << 20
	// maxCRIRequestBytes is what the kubelet may send, and containerd takes.
	maxCRIRequestBytes  = 16 << 20
	maxRequestFootprint = 32 << 20
	// readTimeout keeps a sender that has stalled from holding its room for good.
	readTimeout = 30 * time.Second
)

// prefixBytes come before each gRPC message: a flag for compression, and the length.
const prefixBytes = 5

// transport is the part of gRPC's own stream that its RecvMsg reads from. RecvMsg
// takes in the whole of a message before a codec or an interceptor hears of it, so
// a thousand calls at once would take 4 GiB. Only here is the length known first.
// gRPC does not promise these methods. If an upgrade drops them, every call fails,
// and so does every test.
type transport interface {
	ReadMessageHeader(prefix []byte) error
	Read(bytes int) (mem.BufferSlice, error)
}

func transportOf(ctx context.Context) (transport, error) {
	from, ok := grpc.ServerTransportStreamFromContext(ctx).(transport)
	if !ok {
		return nil, status.Error(codes.Internal, "this build's gRPC does not give the length of a request")
	}
	return from, nil
}

// receiveOnly is receive for a call that has exactly one request. Its release is never nil.
func (b *Budget) receiveOnly(ctx context.Context, request any) (release func(), err error) {
	release, err = b.receive(ctx, request)
	if errors.Is(err, io.EOF) {
		return func() {}, status.Error(codes.InvalidArgument, "the call has no request")
	} else if err != nil {
		return func() {}, err
	}
	// Whatever followed would stay in gRPC's buffers for as long as the call lasts.
	if _, err := readLength(ctx); !errors.Is(err, io.EOF) {
		release()
		if err == nil {
			err = status.Error(codes.InvalidArgument, "the call has more than one request")
		}
		return release, err
	}
	return release, nil
}

// receive decodes a call's next request, which is paid for until release is
// called. Its error is a status, or io.EOF after the last request.
func (b *Budget) receive(ctx context.Context, request any) (release func(), err error) {
	length, err := readLength(ctx)
	if err != nil {
		return nil, err
	}
	caller := mtls.ClientName(ctx)
	releaseBytes, err := b.Read(ctx, caller, int64(length))
	if err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	defer releaseBytes()
	data, err := readInTime(ctx, length)
	if err != nil {
		return nil, err
	}
	defer data.Free()
	return b.decode(ctx, caller, data.ReadOnlyData(), request.(proto.Message))
}

func (b *Budget) decode(ctx context.Context, caller string, data []byte, request proto.Message) (release func(), err error) {
	size, err := footprint.OfProtobuf(data, request.ProtoReflect().Descriptor(), maxRequestFootprint)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	release, err = b.Decode(ctx, caller, size)
	if err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	if err := proto.Unmarshal(data, request); err != nil {
		release()
		return nil, status.Errorf(codes.InvalidArgument, "cannot decode the request: %v", err)
	}
	return release, nil
}

func readLength(ctx context.Context) (int, error) {
	from, err := transportOf(ctx)
	if err != nil {
		return 0, err
	}
	var prefix [prefixBytes]byte
	if err := from.ReadMessageHeader(prefix[:]); errors.Is(err, io.EOF) {
		return 0, io.EOF
	} else if err != nil {
		return 0, brokenOff(err)
	}
	length := binary.BigEndian.Uint32(prefix[1:])
	limit := uint32(maxRequestBytes)
	if method, _ := grpc.Method(ctx); strings.HasPrefix(method, "/runtime.v1.") {
		limit = maxCRIRequestBytes
	}
	switch {
	case prefix[0] != 0:
		return 0, status.Error(codes.Unimplemented, "the request is compressed; send it as it is")
	case length > limit:
		return 0, status.Errorf(codes.ResourceExhausted, "the request is %d bytes, over the limit of %d", length, limit)
	}
	return int(length), nil
}

func readInTime(ctx context.Context, length int) (mem.Buffer, error) {
	if length <= SmallBytes {
		return read(ctx, length)
	}
	var data mem.Buffer
	done := make(chan error, 1)
	// If this is left behind, the end of the call ends it.
	go func() {
		var err error
		data, err = read(ctx, length)
		done <- err
	}()
	select {
	case err := <-done:
		return data, err
	case <-time.After(readTimeout):
		return nil, status.Errorf(codes.DeadlineExceeded, "the request took over %v to arrive", readTimeout)
	}
}

func read(ctx context.Context, length int) (mem.Buffer, error) {
	from, err := transportOf(ctx)
	if err != nil {
		return nil, err
	}
	frames, err := from.Read(length)
	if err != nil {
		return nil, brokenOff(err)
	}
	defer frames.Free()
	return frames.MaterializeToBuffer(mem.DefaultBufferPool()), nil
}

func brokenOff(err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	return status.Errorf(codes.Canceled, "the request was broken off: %v", err)
}
