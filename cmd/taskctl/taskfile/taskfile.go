// Package taskfile reads and writes the YAML or JSON that describes a task or a
// group. docs/task-files.md has the format.
package taskfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/parse"
	"tasklet/server/model"
)

const (
	// Version is the format's.
	Version = 1
	// maxBytes leaves the largest spec room for comments and indentation.
	maxBytes = 4 * model.MaxSpecBytes
	// maxWork bounds what a file may come to once aliases and other files are
	// followed, in bytes and with valueCost for each value.
	maxWork, valueCost = 8 * maxBytes, 16
	// maxChecks bounds the search for the key that a refusal is about.
	maxChecks = 2000
)

// Launch is a task or a group. A task's ID is empty if none was given.
type Launch struct {
	// Exactly one is set.
	Task  *pb.TaskSpec
	Group *pb.TaskGroup
}

// Tasks lists the task, or the group's members.
func (l Launch) Tasks() []*pb.TaskSpec {
	if l.Group != nil {
		return l.Group.GetTasks()
	}
	return []*pb.TaskSpec{l.Task}
}

// Check refuses what any node would.
func (l Launch) Check() (err error) {
	l = Launch{Task: proto.CloneOf(l.Task), Group: proto.CloneOf(l.Group)}
	for i, spec := range l.Tasks() {
		if spec.GetId() == "" {
			spec.Id = "#" + strconv.Itoa(i+1)
		}
	}
	if l.Group != nil {
		_, err = model.CheckGroup(l.Group, nil)
	} else {
		_, err = model.CheckLaunch(l.Task, nil)
	}
	return model.Plain(err)
}

// Read reads a file, or standard input for "-".
func Read(path string) (Launch, error) {
	name, dir, from := "standard input", ".", io.Reader(os.Stdin)
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return Launch{}, err
		}
		defer file.Close()
		name, from = path, file
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && !strings.HasPrefix(path, "/dev/") {
			dir = filepath.Dir(path)
		}
	}
	text, err := parse.Text(name, from, maxBytes)
	if err != nil {
		return Launch{}, err
	}
	return Parse(name, text, dir, parse.FromFile)
}

// Parse reads a file's text. Its relative paths begin at dir, and fromFile
// gives the values that it takes from other files.
func Parse(name, text, dir string, fromFile func(path string) (string, error)) (Launch, error) {
	r := &reader{name: name, dir: dir, fromFile: fromFile, files: map[string]string{}}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text) // as YAML counts lines
	for line := range strings.Lines(text) {
		r.lines = append(r.lines, []rune(line))
	}
	top, err := r.document(text)
	if err != nil {
		return Launch{}, err
	}
	if err := r.read(top); err != nil {
		return Launch{}, err
	}
	if r.refusal = r.launch.Check(); r.refusal == nil {
		return r.launch, nil
	}
	// The node's rules know nothing of keys. Read again, and stop at the key that brings the refusal about.
	if err := r.read(top); err != nil {
		return Launch{}, err
	}
	return Launch{}, &Error{Name: name, Cause: r.refusal}
}

type reader struct {
	name, dir string
	fromFile  func(path string) (string, error)
	// files has those read so far, since a pipe cannot be read twice.
	files map[string]string
	// lines is nil for JSON.
	lines [][]rune

	launch       Launch
	work, checks int
	refusal      error
}

func (r *reader) read(top *yaml.Node) error {
	r.launch, r.work = Launch{}, 0
	if top == nil {
		return &Error{Name: r.name, Cause: errors.New(`it is empty; it needs at least a line such as "command: echo hello"`)}
	}
	v := value{node: top, line: top.Line, file: r}
	if v.isList() {
		return v.fail(`it is a list; put the members of a group under "tasks:"`)
	}
	entries, err := v.entries(fold, 0)
	if err != nil {
		return err
	}
	version := field{"version", func(v value) error {
		var given uint32
		if into(&given, parse.Count)(v) != nil || given != Version {
			return fmt.Errorf("%.20q is not known to this release, which reads version %d", v.node.Value, Version)
		}
		return nil
	}}
	isGroup := false
	for _, e := range entries {
		if isGroup = isGroup || fold(e.name) == "tasks"; fold(e.name) == version.key && !e.isNull() {
			if err := version.read(e.value); err != nil { // before any key of a later version is refused
				return e.blame(err)
			}
		}
	}
	if isGroup {
		r.launch.Group = &pb.TaskGroup{}
		return readGroup(v, r.launch.Group, version)
	}
	r.launch.Task = &pb.TaskSpec{}
	return readTask(v, r.launch.Task, version, field{key: "tasks"}) // named, for a slip of it
}

func (r *reader) spend(bytes int) error {
	if r.work += valueCost + bytes; r.work > maxWork {
		return fmt.Errorf("the file comes to more than %d MiB once its aliases are followed", maxWork>>20)
	}
	return nil
}

// afterField gives the refusal, if there is one and what has been read earns it.
func (r *reader) afterField() error {
	if r.refusal == nil || r.checks >= maxChecks {
		return nil
	}
	r.checks += 1 + r.work>>16 // a large spec takes longer to check
	if err := r.launch.Check(); err != nil && err.Error() == r.refusal.Error() {
		return err
	}
	return nil
}

func (r *reader) readFile(path string) (text string, err error) {
	if path, err = parse.Path(strings.TrimSpace(path), r.dir); err != nil {
		return "", err
	}
	text, known := r.files[path]
	if !known {
		if text, err = r.fromFile(path); err != nil {
			return "", err
		}
		r.files[path] = text
	}
	return text, r.spend(len(text))
}
