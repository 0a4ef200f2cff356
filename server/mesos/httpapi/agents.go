package httpapi

import (
	"cmp"
	"errors"
	"io/fs"
	"mime"
	"net/http"
	"path"
	"strconv"
	"strings"
	"time"

	pb "tasklet/api/tasklet/v1"
	"tasklet/server/mesos/master"
)

// agentRoutes are what a Mesos agent serves. The shim answers for each node, on a port of its own, since it is
// the shim that knows the principals.
func (c Config) agentRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	for _, prefix := range []string{"GET ", "GET /slave(1)"} {
		mux.Handle(prefix+"/health", c.public(serveHealth))
		mux.Handle(prefix+"/version", c.public(c.serveVersion))
		for name, serve := range map[string]func(http.ResponseWriter, request, master.Agent) error{
			"/state": serveAgentState, "/monitor/statistics": serveStatistics,
			"/files/browse": serveBrowse, "/files/read": serveRead, "/files/download": c.serveDownload,
		} {
			handler := c.private(func(w http.ResponseWriter, r request) error {
				agent, err := r.master.Agent(c.agentOf(r.Request), r.principal)
				if err != nil {
					return err
				}
				return serve(w, r, agent)
			})
			mux.Handle(prefix+name, handler)
			mux.Handle(prefix+name+".json", handler)
		}
	}
	return mux
}

func serveAgentState(w http.ResponseWriter, _ request, agent master.Agent) error {
	return writeJSON(w, agent.State())
}

func serveStatistics(w http.ResponseWriter, _ request, agent master.Agent) error {
	statistics, err := agent.Statistics()
	if err != nil {
		return err
	}
	return writeJSON(w, statistics)
}

type fileInfo struct {
	Path  string  `json:"path"`
	Mode  string  `json:"mode"`
	Links int     `json:"nlink"`
	Size  uint64  `json:"size"`
	Time  float64 `json:"mtime"`
	// The node does not say who owns a file. Tools want the keys.
	User  string `json:"uid"`
	Group string `json:"gid"`
}

func serveBrowse(w http.ResponseWriter, r request, agent master.Agent) error {
	folder := r.URL.Query().Get("path")
	found, err := agent.ReadFile(folder, 0, 0)
	if err != nil {
		return err
	}
	entries := found.GetEntries()
	if !found.GetFile().GetIsFolder() {
		entries = []*pb.SandboxFile{found.GetFile()}
		folder = path.Dir(folder)
	}
	listing := []fileInfo{}
	for _, entry := range entries {
		mode := fs.FileMode(entry.GetPermissions())
		if entry.GetIsFolder() {
			mode |= fs.ModeDir
		}
		listing = append(listing, fileInfo{
			Path: path.Join(folder, entry.GetName()), Mode: mode.String(), Links: 1, Size: entry.GetSizeBytes(), Time: float64(entry.GetModifyTime().GetSeconds()),
		})
	}
	return writeJSON(w, listing)
}

var errFolder = errors.New("that is a directory; use /files/browse")

// serveRead gives only the file's size if there is no offset, which is how tools begin to follow a log.
func serveRead(w http.ResponseWriter, r request, agent master.Agent) error {
	const mostBytes = 64 << 10
	offset, offsetErr := r.number("offset", -1)
	length, lengthErr := r.number("length", -1)
	if err := cmp.Or(offsetErr, lengthErr); err != nil {
		return err
	}
	if length < 0 || length > mostBytes {
		length = mostBytes
	}
	if offset < 0 {
		length = 0
	}
	found, err := agent.ReadFile(r.URL.Query().Get("path"), uint64(max(offset, 0)), uint64(length))
	if err != nil {
		return err
	} else if found.GetFile().GetIsFolder() {
		return errFolder
	}
	if offset < 0 {
		offset = int64(found.GetFile().GetSizeBytes())
	}
	// Tools add the length of the data to their offset. So what is not UTF-8 is replaced byte for byte.
	var data strings.Builder
	text := string(found.GetData())
	for at, char := range text {
		if char == '\uFFFD' && !strings.HasPrefix(text[at:], "\uFFFD") {
			char = '?'
		}
		data.WriteRune(char)
	}
	return writeJSON(w, struct {
		Data   string `json:"data"`
		Offset int64  `json:"offset"`
	}{data.String(), offset})
}

// serveDownload sends as much as the file had when it began.
func (c Config) serveDownload(w http.ResponseWriter, r request, agent master.Agent) error {
	const pieceBytes = 256 << 10
	name := r.URL.Query().Get("path")
	found, err := agent.ReadFile(name, 0, 0)
	if err != nil {
		return err
	} else if found.GetFile().GetIsFolder() {
		return errFolder
	}
	size := found.GetFile().GetSizeBytes()
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(name)}))
	w.Header().Set("Content-Length", strconv.FormatUint(size, 10))
	// After a failure the body is shorter than its length, and so the client knows that it is not whole.
	for sent := uint64(0); sent < size; {
		piece, _ := agent.ReadFile(name, sent, min(pieceBytes, size-sent))
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(c.Limits.Write))
		written, _ := w.Write(piece.GetData())
		if written == 0 {
			break
		}
		sent += uint64(written)
	}
	return nil
}
