// Package versioned puts a version on the JSON documents that the server keeps
// in records and files. It runs in taskletd, and does no I/O itself.
package versioned

import (
	"encoding/json"
	"fmt"
)

// version numbers all of them. Fields may be added without raising it.
const version = 1

type document[T any] struct {
	Version int `json:"version"`
	Data    T   `json:"data"`
}

// Encode returns data as JSON, wrapped with the version.
func Encode[T any](data T) ([]byte, error) {
	return json.Marshal(document[T]{Version: version, Data: data})
}

// Decode reads what Encode wrote, and refuses any other version. With an error it returns the zero value.
func Decode[T any](text []byte) (T, error) {
	var doc document[T]
	err := json.Unmarshal(text, &doc)
	if err == nil && doc.Version != version {
		err = fmt.Errorf("format %d is not known to this release", doc.Version)
	}
	if err != nil {
		var none T
		return none, err
	}
	return doc.Data, nil
}
