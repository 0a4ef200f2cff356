//go:build linux

package console

import (
	"crypto/sha256"
	"encoding/base64"
	"log/slog"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/protocol/consoleapi"
	"tasklet/runtime"
)

// systemdStore is a Store in the descriptor store of the keeper's service. sd_notify(3) has the protocol.
//
// systemd passes all names to a new keeper in one variable, which may have 128 KiB. So a name is
// only a short hash of the unit and a letter for the stream. The path of a FIFO tells the unit.
type systemdStore struct {
	// helper is where a keeper that was no service would have left its descriptors.
	helper *net.UnixAddr

	mu sync.Mutex
	// socket is nil if systemd cannot be reached.
	socket  *net.UnixConn
	systemd *net.UnixAddr
	// held has the streams that systemd is known to have.
	held map[runtime.ID][]consoleapi.Stream
}

const (
	hashLetters = 6
	// systemdTimeout covers a re-execution of systemd, during which its queue can fill.
	systemdTimeout = 20 * time.Second
)

// streamLetters has none for the output FIFOs, which come and go together.
var streamLetters = map[consoleapi.Stream]string{consoleapi.Stdin: "i", consoleapi.Terminal: "t", consoleapi.Relay: "r"}

func storedName(id runtime.ID, stream consoleapi.Stream) string {
	hash := sha256.Sum256([]byte(id))
	return base64.RawURLEncoding.EncodeToString(hash[:])[:hashLetters] + streamLetters[stream]
}

// FromSystemd lists the descriptors that systemd has passed to this process.
func FromSystemd() (fds []int) {
	const first = 3
	count, _ := strconv.Atoi(os.Getenv("LISTEN_FDS"))
	for i := range count {
		fds = append(fds, first+i)
	}
	return fds
}

// NewSystemdStore returns the store of a keeper that is a service, and has that socket.
func NewSystemdStore(keeperSocket string) Store {
	s := &systemdStore{helper: consoleapi.StoreAddress(keeperSocket), held: map[runtime.ID][]consoleapi.Stream{}}
	s.systemd = &net.UnixAddr{Net: "unixgram", Name: os.Getenv("NOTIFY_SOCKET")}
	conn, err := net.ListenUnixgram(s.systemd.Net, &net.UnixAddr{}) // Go sends no descriptors on one that is connected.
	if err != nil {
		slog.Warn("no descriptor store", "error", err)
	}
	s.socket = conn
	return s
}

func (s *systemdStore) Held(found func(runtime.ID, consoleapi.Files)) {
	for id, files := range passedFiles() {
		s.held[id] = slices.Collect(maps.Keys(files))
		found(id, files)
	}
	if helper, err := net.DialUnix(s.helper.Net, nil, s.helper); err == nil {
		defer helper.Close()
		if err := receiveHeld(helper, found); err != nil {
			slog.Warn("cannot empty the last keeper's descriptor store", "error", err)
		}
	}
}

// passedFiles sorts the descriptors from systemd by unit, and closes any that it cannot place.
func passedFiles() map[runtime.ID]consoleapi.Files {
	fds := FromSystemd()
	names := strings.Split(os.Getenv("LISTEN_FDNAMES"), ":")
	// An upgrade passes the environment on, and by then these numbers mean other files.
	_ = os.Unsetenv("LISTEN_FDS")
	_ = os.Unsetenv("LISTEN_FDNAMES")

	type place struct {
		id     runtime.ID
		stream consoleapi.Stream
	}
	fifos := map[int]place{}
	byName := map[string]place{}
	for _, fd := range fds {
		path, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
		path = strings.TrimSuffix(path, " (deleted)")
		if id := runtime.ID(filepath.Base(filepath.Dir(path))); id.Valid() {
			fifos[fd] = place{id, consoleapi.Stream(filepath.Base(path))}
			for stream := range streamLetters {
				byName[storedName(id, stream)] = place{id, stream}
			}
		}
	}
	all := map[runtime.ID]consoleapi.Files{}
	for i, fd := range fds {
		at, known := fifos[fd]
		if !known && i < len(names) {
			at, known = byName[names[i]]
		}
		if _, twice := all[at.id][at.stream]; !known || twice {
			_ = unix.Close(fd)
			continue
		}
		if all[at.id] == nil {
			all[at.id] = consoleapi.Files{}
		}
		all[at.id][at.stream] = fd
	}
	return all
}

func (s *systemdStore) Keep(id runtime.ID, files consoleapi.Files) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Stdout goes in first and comes out last, since the others are found again by its path.
	order := []consoleapi.Stream{consoleapi.Stdout, consoleapi.Stderr, consoleapi.Stdin, consoleapi.Terminal, consoleapi.Relay}
	for _, stream := range order {
		if fd, ok := files[stream]; ok && !slices.Contains(s.held[id], stream) {
			// Without FDPOLL=0 systemd would close a terminal whose task has exited, with its last output.
			s.notify("FDSTORE=1\nFDPOLL=0\nFDNAME="+storedName(id, stream), unix.UnixRights(fd))
		}
	}
	for _, stream := range slices.Backward(order) {
		if _, ok := files[stream]; !ok && slices.Contains(s.held[id], stream) && stream != consoleapi.Stderr {
			s.notify("FDSTOREREMOVE=1\nFDNAME="+storedName(id, stream), nil)
		}
	}
	s.held[id] = slices.Collect(maps.Keys(files))
	if len(files) == 0 {
		delete(s.held, id)
	}
}

// notify need not wait for systemd: descriptors that are on their way stay open.
func (s *systemdStore) notify(message string, rights []byte) {
	if s.socket == nil {
		return
	}
	_ = s.socket.SetWriteDeadline(time.Now().Add(systemdTimeout))
	if _, _, err := s.socket.WriteMsgUnix([]byte(message), rights, s.systemd); err != nil {
		slog.Warn("cannot reach systemd's descriptor store", "error", err)
	}
}

// Maintain has nothing to do, since systemd keeps its store through a reload and a re-execution.
// But by now it has all that a helper had, and removing that one's socket makes it exit.
func (s *systemdStore) Maintain(func([]runtime.ID)) { _ = os.Remove(s.helper.Name) }
