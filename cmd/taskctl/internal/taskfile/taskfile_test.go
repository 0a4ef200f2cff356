//go:build unix

package taskfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/yamljson"
	"tasklet/runtime/redact"
)

func parseText(text string) (Launch, error) {
	return Parse("t.yaml", text, "/files", func(path string) (string, error) { return "from " + path, nil })
}

func fixture(t testing.TB, name string) string {
	text, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	return string(text)
}

func requireSame(t *testing.T, want, got proto.Message, source string) {
	t.Helper()
	require.Equal(t, prototext.Format(want), prototext.Format(got), source)
}

// TestAFileCanSayAllThatTheAPICan fails when the API gets a field that has no key.
func TestAFileCanSayAllThatTheAPICan(t *testing.T) {
	t.Setenv("TASKFILE_TEST", "from the environment")
	task, err := parseText(fixture(t, "everything.yaml"))
	require.NoError(t, err)
	group, err := parseText(fixture(t, "group.yaml"))
	require.NoError(t, err)
	wantTask, wantGroup := &pb.TaskSpec{}, &pb.TaskGroup{}
	require.NoError(t, prototext.Unmarshal([]byte(fixture(t, "everything.txtpb")), wantTask))
	require.NoError(t, prototext.Unmarshal([]byte(fixture(t, "group.txtpb")), wantGroup))
	requireSame(t, wantTask, task.Task, "")
	requireSame(t, wantGroup, group.Group, "")

	set := map[protoreflect.FullName]bool{}
	var visit func(protoreflect.Message)
	visit = func(m protoreflect.Message) {
		for i := range m.Descriptor().Fields().Len() {
			f := m.Descriptor().Fields().Get(i)
			set[f.FullName()] = set[f.FullName()] || m.Has(f)
			if f.Message() == nil || f.IsMap() || f.Message().ParentFile().Package() != "tasklet.v1" || !m.Has(f) {
				continue
			} else if !f.IsList() {
				visit(m.Get(f).Message())
				continue
			}
			for j := range m.Get(f).List().Len() {
				visit(m.Get(f).List().Get(j).Message())
			}
		}
	}
	visit(task.Task.ProtoReflect())
	visit(group.Group.ProtoReflect())
	var unset []protoreflect.FullName
	for name, isSet := range set {
		if !isSet {
			unset = append(unset, name)
		}
	}
	// These settings carry a framework's own messages, which only tasklet-mesos has.
	require.Equal(t, []protoreflect.FullName{"tasklet.v1.TaskSpec.mesos"}, unset, "the fields that no fixture sets")
}

func TestAFileMeansTheSameHoweverItIsSaved(t *testing.T) {
	const clean = "id: a\ncommand: |\n  echo é😀\n  exit\ncpus: 0.5\nmem: 1Gi\ngrace: 90s\nstdin: true\nenv:\n  Port: 80\nuris:\n  - value: /x\n    output_file: y\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
	require.NoError(t, err)
	want := &pb.TaskSpec{}
	require.NoError(t, prototext.Unmarshal([]byte(`id: "a" command {shell: "echo é😀\nexit\n" environment {name: "Port" value: "80"}}
		resources: [{name: "cpus" scalar: 0.5}, {name: "mem" scalar: 1024}] kill_policy {grace_period {seconds: 90}} stdin: true
		uris {value: "/x" output_file: "y"}`), want))
	edit := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	for _, text := range []string{
		clean, utf16, "\ufeff" + edit("\n", "\r\n"), edit("\n", "\r"), strings.TrimSpace(clean),
		"# ours\n\n---\n" + edit("id: a\n", "id:   a   # it\n\n", "mem: 1Gi", "mem :\t1Gi \t") + "\n...\n---\n",
		edit("id", "ID", "command", "Command", "output_file", "outputFile", "true", "Yes"),
		edit("0.5", "500m", "1Gi", "1024", "90s", "90", "output_file", "output-file"),
		edit("0.5", `" .5 "`, "1Gi", "1 GB", "90s", "1.5 mins", "Port: 80", "- Port=80"),
		edit("cpus: 0.5\nmem: 1Gi", "resources: cpus:0.5;mem:1024M", "  - value", "    value") + "labels:\nimage: null\nversion: 1.0\n",
		"{\r\n\t\"id\":\" a \",\"command\"\n:\"echo \\u00e9\\ud83d\\ude00\\nexit\\n\",\t\"cpus\":5e-1,\"mem\":1024.0,\"grace\":90,\"stdin\":\"true\"," +
			`"env":{"Port":80},"uris":[{"value":"\/x","output_file":"y","cache":null}]}`,
		`{id: a, 'command': "echo é😀\nexit\n", cpus: 0.5, mem: 1Gi, grace: 90s, stdin: on, env: {Port: 80}, uris: [{value: /x, output_file: y},],}`,
	} {
		path := filepath.Join(t.TempDir(), "task")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		got, err := Read(path)
		require.NoError(t, err, text)
		requireSame(t, want, got.Task, text)
	}
}

func TestAnErrorNamesTheLineAndTheKey(t *testing.T) {
	const task = "command: x\n"
	for text, want := range map[string]string{
		"":                                             `t.yaml: it is empty`,
		"\n# nothing\nid: a":                           `line 3: the key "command" is missing`,
		"id: a\ncomand: x":                             `line 2: unknown key "comand"; did you mean "command"?`,
		task + "mme: 1":                                `did you mean "mem"?`,
		task + "memory: 1":                             `did you mean "mem"?`,
		task + "ports: [80]":                           `did you mean "resources" or "publish"?`,
		task + "cpu: 1":                                `did you mean "cpus"?`,
		task + "colour: red":                           `the keys here are id, command,`,
		"taks: []":                                     `did you mean "tasks"?`,
		"{\n\"id\": 1,\n\"cmd\": 2}":                   `line 3: unknown key "cmd"; did you mean "command"?`,
		"{\n\"id\": 1\n\"mem\": 2}":                    `line 3: this is not JSON`,
		"{\n// mine\n\"command\": 2}":                  `line 2: JSON has no comments`,
		task + "uris:\n- /a\n- vale: /b":               `line 4: uris[1]: unknown key "vale"; did you mean "value"?`,
		task + "uris:\n- cache: true":                  `line 3: uris[0]: the key "value" is missing`,
		task + "uris:\n- /a\n- ftp://b":                `line 4: uris[1]: `,
		task + "uris:\n- value: /a\n  sha256: 12":      `line 4: uris[0].sha256: `,
		task + "uris: ~/a":                             `line 2: uris: write the path in full`,
		task + "\r\n\r\nmem: lots":                     `line 4: mem: "lots" is not a size`,
		task + "mem:":                                  `line 2: mem: it has no value`,
		task + "mem: -1":                               `line 2: mem: resource "mem": -1 is negative`,
		task + "mem:64":                                `line 2: this is not YAML`,
		"command:x":                                    `line 1: it takes keys, each written as "key: value" with a space`,
		task + "cpus: 0,5":                             `line 2: cpus: "0,5" is not a number such as 4 or 0.5`,
		task + "mem: 1\nMem: 2":                        `line 3: Mem: it is given twice, first on line 2`,
		task + "mem: 1\nresources: mem:2":              `line 3: resources: resource "mem": it is given twice`,
		task + "limits:\n  mem: 8\nmem: 9":             `line 3: limits.mem: the mem limit 8 is below the request 9`,
		task + "id: a/b":                               `line 2: id: invalid task ID`,
		task + "grace: soon":                           `line 2: grace: "soon" is not a time`,
		task + "stdin: maybe":                          `line 2: stdin: use true or false`,
		task + "output: 1Ki":                           `line 2: output: the output's limit must be from 64 KiB`,
		task + "network: cni":                          `line 2: network: it needs "image"`,
		task + "ulimits: {nofile: 64k}":                `line 2: ulimits.nofile: "64k" is not a whole number`,
		task + "ulimits: {nofile: 2:1}":                `line 2: ulimits.nofile: the soft ulimit nofile is above`,
		task + "cap_add: [NET_ADMN]":                   `line 2: cap_add: unknown capability "NET_ADMN"`,
		task + "stop_signal: QIT":                      `line 2: stop_signal: unknown stop signal`,
		task + "init: true":                            `line 2: init: it needs "image"`,
		"image: a\nshm_size: 256":                      `line 2: shm_size: "256" could be bytes or MiB`,
		"image: a\ntmpfs: /a:suid":                     `line 2: tmpfs: the tmpfs option "suid"`,
		task + "env:\n  A:":                            `line 3: env.A: it has no value`,
		task + "env:\n  A: {from_env: TASKFILE_UNSET}": `line 3: env.A.from_env: the variable "TASKFILE_UNSET" is not set`,
		task + "env: {A: b}\nsecrets: {A: c}":          `line 3: secrets.A: the variable "A" is given twice`,
		task + "env:\n\tA: b":                          `line 3: this is not YAML: it is indented with a tab`,
		task + "name: \"C:\\dir\"":                     `single quotes`,
		task + "\nname: a\x00":                         `line 3: this is not YAML: control characters`,
		task + "\nname: *.txt":                         `line 3: `,
		task + "\nname: *txt":                          `line 3: this is not YAML: a leading "*"`,
		"id: a\ncommand: echo a: b":                    `line 2: this is not YAML`,
		"command:\n- echo a: b":                        `line 2: command[0]: it takes one value, not keys`,
		"command: ! grep x y":                          `line 1: command: YAML takes a leading "!" for a tag`,
		"command: []":                                  `line 1: command: it is empty`,
		task + "check: {delay: 1}":                     `line 2: check: a check has exactly one of`,
		task + "check:\n  tcp: 1\n  http: 2":           `line 3: check.tcp: a check has exactly one of`,
		task + "health_check:\n  http:\n    port: 1\n    path: up": `line 5: health_check.http.path: `,
		task + "---\n" + task:                                  `line 2: a second document`,
		task + "novelty: 1\nversion: 2":                        `line 3: version: "2" is not known`,
		"- " + task:                                            `put the members of a group under "tasks:"`,
		"tasks:\n- " + task + "- id: b":                        `line 3: tasks[1]: the key "command" is missing`,
		"tasks:\n- {id: a, command: x}\n- {id: a, command: x}": `line 3: tasks[1].id: the task "a" of the group: another member`,
		"tasks:\n- image: x\n  network: cni":                   `line 3: tasks[0].network: `,
		"tasks:\n- " + task + "publish: 80:80":                 `line 3: publish: `,
		"tasks:\n- " + task + "mem: 1":                         `line 3: unknown key "mem"`,
		"id:\u00a0a\n" + task:                                  `line 1: it has a no-break space`,
		"command:\u00a0x":                                      `line 1: it has a no-break space`,
		task + "limits:\n\u00a0\u00a0mem: 8":                   `line 3: it has a no-break space`,
		"```yaml\n" + task + "```":                             `line 1: it is a Markdown fence`,
		task + "env:\n  A: b\n  B: c\n C: d\nid: a":            `line 5: this is not YAML`,
		task + "uris:\n  - /a\n  - /b\n  cache: true":          `line 5: this is not YAML`,
		task + "name: 'a\nid: b\n":                             `line 2: this is not YAML: found unexpected end of stream; close the quote`,
		task + "env:\n  A: \u201cb\u201d":                      `line 3: env.A: it is in curly quotes`,
		"&a {<<: *a}":                                          `nested more than 16 deep`,
	} {
		_, err := parseText(text)
		require.ErrorContains(t, err, want, text)
	}
}

func TestNoErrorShowsASecret(t *testing.T) {
	for _, value := range []string{"!hunter2", "*hunter2", "&hunter2", "{hunter2}", "{hunter2: 1, b: 2}", "{hunter2: 1, hunter2: 2}", "{hunter2: !a b}",
		"[hunter2]", "@hunter2", `"hunter2\q"`, `"hunter2\0"`, "'hunter2", "hunter2: a"} {
		for _, form := range []string{"  A: %s", "  - %s"} {
			_, err := parseText("command: x\nsecrets:\n" + fmt.Sprintf(form, value))
			require.Error(t, err, value)
			require.NotContains(t, err.Error(), "hunter2")
		}
	}
}

func TestAFileCannotAskForUnboundedWork(t *testing.T) {
	merges := "x-0: &a0 {a: b}\n"
	for i := range 12 {
		merges += fmt.Sprintf("x-%d: &a%d {<<: [%s]}\n", i+1, i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 10))
	}
	for _, text := range []string{
		merges + "command: x\nenv: *a12",
		"x-a: &a " + strings.Repeat("a", 1<<20) + "\ncommand: [" + strings.Repeat("*a,", 1000) + "]",
	} {
		_, err := parseText(text)
		require.ErrorContains(t, err, "once its aliases are followed")
	}
	_, err := Read("/dev/zero")
	require.ErrorContains(t, err, "over the limit of 4 MiB")
}

func TestALateSyntaxErrorCostsLittleMoreThanOneReading(t *testing.T) {
	const lines = 60_000
	valid := "command: x\nx-list:\n" + strings.Repeat("  - "+strings.Repeat("a", 55)+"\n", lines)
	reading := testing.AllocsPerRun(1, func() { require.Empty(t, problemIn(valid)) })
	refusing := testing.AllocsPerRun(1, func() {
		_, err := parseText(valid + " id: a\nname: b\n")
		require.ErrorContains(t, err, fmt.Sprintf("line %d: this is not YAML", lines+3))
	})
	require.Less(t, refusing, 3*reading)

	_, err := parseText("id: a\nname: 'b\n" + valid)
	require.ErrorContains(t, err, "line 2: this is not YAML: found unexpected end of stream")
}

func TestTooManyValuesAreRefusedBeforeTheyAreParsed(t *testing.T) {
	const many = maxSeparators + 1
	for _, text := range []string{
		"x-a: [" + strings.Repeat("a,", many) + "]", strings.Repeat("\n", many), strings.Repeat("- ", many), strings.Repeat("[", many), strings.Repeat("a:\u2028", many),
	} {
		allocations := testing.AllocsPerRun(1, func() {
			_, err := parseText(text)
			require.ErrorContains(t, err, "over the limit of 200000")
		})
		require.Less(t, allocations, 1000.0)
	}
}

// FuzzParse holds that any text gives an error with a place, or a launch that
// the node's rules accept and that --dry-run prints as a file that means the same.
func FuzzParse(f *testing.F) {
	seeds, _ := filepath.Glob("../../../../examples/*.*[ln]")
	require.NotEmpty(f, seeds)
	outside := regexp.MustCompile(`\{from_(env|file): \w+\}`)
	for _, path := range append(seeds, "testdata/everything.yaml", "testdata/group.yaml") {
		text, err := os.ReadFile(path)
		require.NoError(f, err)
		f.Add(outside.ReplaceAllString(string(text), "value"))
	}
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) { // as Read sees to
			return
		}
		launch, err := parseText(text)
		if err != nil {
			_, placed := errors.AsType[*Error](err)
			require.True(t, placed, "%v", err)
			return
		}
		require.NoError(t, launch.Check())
		for _, spec := range launch.Tasks() { // their values are not printed
			if spec.GetContainer() != nil {
				spec.Container.RegistryLogin = nil
			}
			for _, command := range []*pb.Command{spec.GetCommand(), spec.GetCheck().GetCommand(), spec.GetHealthCheck().GetCheck().GetCommand()} {
				for _, variable := range command.GetEnvironment() {
					variable.Secret = false
				}
			}
		}
		asJSON, err := json.Marshal(launch.Document())
		require.NoError(t, err)
		if strings.Contains(string(asJSON), redact.Mark) { // such a file is refused
			return
		}
		var asYAML strings.Builder
		require.NoError(t, yamljson.Write(&asYAML, launch.Document()))
		for _, printed := range []string{string(asJSON), asYAML.String()} {
			again, err := parseText(printed)
			require.NoError(t, err, printed)
			require.Equal(t, launch.Document(), again.Document(), printed)
		}
	})
}
