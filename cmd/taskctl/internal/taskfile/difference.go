package taskfile

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	pb "tasklet/api/tasklet/v1"
)

// Difference is a key of a task file that two specs have otherwise. The values
// are JSON, and are left out for a spec that lacks the key.
type Difference struct {
	Key string          `json:"key"`
	Old json.RawMessage `json:"old,omitempty"`
	New json.RawMessage `json:"new,omitempty"`
}

// Compare lists the differences that a Document shows, and so none in the value of a secret.
func Compare(old, next *pb.TaskSpec) (differences []Difference) {
	before := keysOf(old)
	after := keysOf(next)
	keys := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		if !slices.Equal(before[key], after[key]) {
			differences = append(differences, Difference{Key: key, Old: before[key], New: after[key]})
		}
	}
	return differences
}

// keysOf gives each value of a spec's Document by its path, such as health_check.http.port. A list is one value.
func keysOf(spec *pb.TaskSpec) map[string]json.RawMessage {
	values := map[string]json.RawMessage{}
	var walk func(path string, value json.RawMessage)
	walk = func(path string, value json.RawMessage) {
		var inner map[string]json.RawMessage
		if json.Unmarshal(value, &inner) != nil {
			values[strings.TrimPrefix(path, ".")] = value
		}
		for key, value := range inner {
			walk(path+"."+key, value)
		}
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(writeTask(spec)) // It has only text, finite numbers, lists and maps.
	walk("", json.RawMessage(text.String()))
	return values
}
