package agent

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/logs"
)

const (
	maxReadBytes     = 1 << 20
	maxFolderEntries = 10_000
)

// ReadSandbox reads a part of a file, or lists a folder. It follows no link out of the sandbox.
func (s *Sessions) ReadSandbox(ctx context.Context, req *pb.ReadSandboxRequest) (*pb.ReadSandboxResponse, error) {
	path := filepath.Clean(req.GetPath())
	if !filepath.IsLocal(path) {
		return nil, status.Errorf(codes.InvalidArgument, "%.200q is outside the sandbox; give a path relative to that", path)
	}
	_, view, err := s.table.find(req.GetTask())
	if err != nil {
		return nil, err
	} else if view.GetSandbox() == "" {
		return nil, status.Errorf(codes.NotFound, "the task %q has no sandbox", view.GetSpec().GetId())
	}
	target := copyTarget{view: view, path: path}
	target.Sandbox = view.GetSandbox()
	if logs.ShowsOutput(target.Sandbox, path) {
		target.Volume, _ = logs.Locate(target.Sandbox)
	}
	response := &pb.ReadSandboxResponse{}
	return response, s.useFiles(ctx, "from", target, func(root *os.Root) error {
		info, err := root.Stat(path)
		if err != nil {
			return err
		}
		response.File = describeFile(info)
		if info.IsDir() {
			response.Entries, err = listFolder(root, path, target.Sandbox)
			return err
		}
		file, err := s.config.Disk.OpenRegular(root, path, os.O_RDONLY, 0)
		if err != nil {
			return err
		}
		defer file.Close()
		offset := min(req.GetOffset(), uint64(info.Size()))
		response.Data, err = io.ReadAll(io.NewSectionReader(file, int64(offset), int64(min(req.GetLength(), maxReadBytes))))
		return err
	})
}

// listFolder shows the links to the task's output as the files that they stand for.
func listFolder(root *os.Root, path, sandbox string) (entries []*pb.SandboxFile, err error) {
	// With the separator, a FIFO that has taken the folder's place is refused, where opening it would block.
	folder, err := root.Open(path + string(filepath.Separator) + ".")
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	infos, err := folder.Readdir(maxFolderEntries)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	for _, info := range infos {
		if logDir, private := logs.Locate(sandbox); path == "." && private && logs.ShowsOutput(sandbox, info.Name()) {
			if output, err := os.Stat(filepath.Join(logDir, info.Name())); err == nil {
				info = output
			}
		}
		entries = append(entries, describeFile(info))
	}
	return entries, nil
}

func describeFile(info fs.FileInfo) *pb.SandboxFile {
	return &pb.SandboxFile{
		Name: strings.ToValidUTF8(info.Name(), "?"), IsFolder: info.IsDir(), Permissions: uint32(info.Mode().Perm()),
		SizeBytes: uint64(info.Size()), ModifyTime: timestamppb.New(info.ModTime()),
	}
}
