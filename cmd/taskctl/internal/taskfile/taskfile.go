// Package taskfile reads and writes the YAML or JSON that describes a task or a group, for `taskctl
// run` and `apply`. docs/reference/task-files.md has the format. It reads the task file, and the files and variables that
// it names, and never asks the daemon.
//
// It walks YAML's tree itself rather than decoding into structs, so that each error has a key and a
// line, and each scalar stays as it was typed.
package taskfile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/internal/userpath"
	"tasklet/cmd/taskctl/internal/parse"
	"tasklet/runtime/textfile"
	"tasklet/server/model"
)

const (
	// Version is the format's.
	Version = 1
	// maxBytes leaves the largest spec room for comments and indentation.
	maxBytes = 4 * model.MaxSpecBytes
	// maxSeparators bounds the values in a file before it is parsed, since each
	// takes the library about 200 bytes however short it is.
	maxSeparators = 200_000
	// maxWork bounds what a file may come to once aliases and other files are
	// followed, in bytes and with valueCost for each value.
	maxWork   = 4 * maxBytes
	valueCost = 48
	// maxChecks bounds the search for the key that a refusal is about.
	maxChecks = 2000
)

// Launch is a task or a group. A task's ID is empty if none was given.
type Launch struct {
	// Exactly one is set.
	Task  *pb.TaskSpec
	Group *pb.TaskGroup
	// Queue lets it wait for room.
	Queue bool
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

// Read reads a file with one document, or standard input for "-".
func Read(path string) (Launch, error) {
	name, text, dir, err := readText(path)
	if err != nil {
		return Launch{}, err
	}
	return Parse(name, text, dir, parse.FromFile)
}

// ReadAll is Read for files that may have several documents, and in which each task has an ID of its own.
func ReadAll(paths ...string) (all []Launch, err error) {
	fileOfID := map[string]string{}
	for _, path := range paths {
		name, text, dir, err := readText(path)
		if err != nil {
			return nil, err
		}
		r := &reader{name: name, dir: dir, fromFile: parse.FromFile, several: true}
		launches, err := r.parse(text)
		if err != nil {
			return nil, err
		}
		for _, launch := range launches {
			for _, spec := range launch.Tasks() {
				if first, twice := fileOfID[spec.GetId()]; twice {
					return nil, &Error{Name: name, Cause: fmt.Errorf("the ID %q is given twice, first in %s", spec.GetId(), first)}
				}
				fileOfID[spec.GetId()] = name
			}
		}
		all = append(all, launches...)
	}
	return all, nil
}

// readText also gives what to call the file, and the folder at which its relative paths begin.
func readText(path string) (name, text, dir string, err error) {
	if path == "-" {
		name = "standard input"
		text, err = textfile.ReadStream(name, os.Stdin, maxBytes)
		return name, text, ".", parse.WithRemedy(err)
	}
	if path, err = userpath.Expand(path, "."); err != nil {
		return "", "", "", err
	}
	dir = "."
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && !strings.HasPrefix(path, "/dev/") {
		dir = filepath.Dir(path)
	}
	text, err = textfile.ReadAtMost(path, maxBytes)
	return path, text, dir, parse.WithRemedy(err)
}

// Parse reads the text of a file with one document. Its relative paths begin at dir,
// and fromFile gives the values that it takes from other files.
func Parse(name, text, dir string, fromFile func(path string) (string, error)) (Launch, error) {
	launches, err := (&reader{name: name, dir: dir, fromFile: fromFile}).parse(text)
	if err != nil {
		return Launch{}, err
	}
	return launches[0], nil
}

func (r *reader) parse(text string) (launches []Launch, err error) {
	r.files = map[string]string{}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text) // as YAML counts lines
	if count := countSeparators(text); count > maxSeparators {
		cause := fmt.Errorf("it has %d lines, commas, brackets and list dashes, over the limit of %d; have the task fetch large data as a URI", count, maxSeparators)
		return nil, &Error{Name: r.name, Cause: cause}
	}
	for line := range strings.Lines(text) {
		r.lines = append(r.lines, []rune(line))
	}
	tops, err := r.documents(text)
	if err != nil {
		return nil, err
	} else if len(tops) == 0 {
		return nil, &Error{Name: r.name, Cause: errors.New(`it is empty; it needs at least a line such as "command: echo hello"`)}
	}
	lineOfID := map[string]int{}
	for _, top := range tops {
		if err := r.readChecked(top); err != nil {
			return nil, err
		}
		if r.several {
			if err := r.checkIDs(top.Line, lineOfID); err != nil {
				return nil, &Error{Name: r.name, Line: top.Line, Cause: err}
			}
		}
		launches = append(launches, r.launch)
	}
	return launches, nil
}

// readChecked reads one document into r.launch.
func (r *reader) readChecked(top *yaml.Node) error {
	workBefore := r.work
	if err := r.read(top); err != nil {
		return err
	}
	if r.checkErr = r.launch.Check(); r.checkErr == nil {
		return nil
	}
	// The node's rules refuse the spec, but they know nothing of keys and lines. So the
	// document is read again, with a check after each key, until the same error appears.
	r.work = workBefore
	if err := r.read(top); err != nil {
		return err
	}
	return &Error{Name: r.name, Cause: r.checkErr}
}

// checkIDs is for the document that begins on a line. seen has the IDs of those before it.
func (r *reader) checkIDs(line int, seen map[string]int) error {
	for _, spec := range r.launch.Tasks() {
		if spec.GetId() == "" {
			return errors.New(`a task has no "id", by which apply could find it again; give it one`)
		} else if first, twice := seen[spec.GetId()]; twice {
			return fmt.Errorf("the ID %q is given twice, first in the document on line %d", spec.GetId(), first)
		}
		seen[spec.GetId()] = line
	}
	return nil
}

type reader struct {
	name, dir string
	fromFile  func(path string) (string, error)
	// several is true if the file may have more than one document.
	several bool
	// files has those read so far, since a pipe cannot be read twice.
	files map[string]string
	// lines is nil for JSON.
	lines [][]rune

	launch       Launch
	work, checks int
	checkErr     error
}

func (r *reader) read(top *yaml.Node) error {
	r.launch = Launch{}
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
		isGroup = isGroup || fold(e.name) == "tasks"
		if fold(e.name) == version.key && !e.isNull() {
			if err := version.read(e.value); err != nil { // before any key of a later version is refused
				return e.locate(err)
			}
		}
	}
	queue := field{"queue", into(&r.launch.Queue, parse.Bool)}
	if isGroup {
		r.launch.Group = &pb.TaskGroup{}
		return readGroup(v, r.launch.Group, version, queue)
	}
	r.launch.Task = &pb.TaskSpec{}
	return readTask(v, r.launch.Task, version, queue, field{key: "tasks"}) // so that a misspelling of it gets a suggestion
}

// spend counts work against maxWork.
func (r *reader) spend(bytes int) error {
	r.work += valueCost + bytes
	if r.work > maxWork {
		return fmt.Errorf("the file comes to more than %d MiB once its aliases are followed, with %d bytes for each key and value", maxWork>>20, valueCost)
	}
	return nil
}

// afterField is called after each key of the second reading. It returns checkErr once what has been
// read is enough to cause it.
func (r *reader) afterField() error {
	if r.checkErr == nil || r.checks >= maxChecks {
		return nil
	}
	r.checks += 1 + r.work>>16 // a large spec takes longer to check
	if err := r.launch.Check(); err != nil && err.Error() == r.checkErr.Error() {
		return err
	}
	return nil
}

func (r *reader) readFile(path string) (text string, err error) {
	if path, err = userpath.Abs(strings.TrimSpace(path), r.dir); err != nil {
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
