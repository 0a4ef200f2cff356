package model

import (
	"strings"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/redact"
)

// RedactURLs takes the credentials out of the URLs of a spec, in place.
func RedactURLs(spec *pb.TaskSpec) {
	for _, field := range urlFields(spec) {
		*field.text = field.redact(*field.text)
	}
}

// urlField is a part of a spec that may have credentials in it.
type urlField struct {
	text   *string
	redact func(string) string
}

func urlFields(spec *pb.TaskSpec) (fields []urlField) {
	for _, uri := range spec.GetUris() {
		if strings.Contains(uri.GetValue(), "://") {
			fields = append(fields, urlField{&uri.Value, redact.URL})
		}
	}
	for _, check := range []*pb.Check{spec.GetCheck(), spec.GetHealthCheck().GetCheck()} {
		if probe := check.GetHttp(); probe != nil {
			fields = append(fields, urlField{&probe.Path, redact.URL})
		}
	}
	if container := spec.GetContainer(); container != nil {
		fields = append(fields, urlField{&container.Image, redact.ImageName})
	}
	return fields
}

func (f urlField) hasCredentials() bool { return f.redact(*f.text) != *f.text }

// checkNotRedacted refuses a spec that was copied from a task's view. Its URLs
// would fail, or worse, give another file.
func checkNotRedacted(spec *pb.TaskSpec) error {
	for _, field := range urlFields(spec) {
		for _, form := range []string{"?" + redact.Mark, redact.Mark + "@"} {
			if strings.Contains(*field.text, form) && !field.hasCredentials() {
				return invalid("%.200q is shown without its credentials or its query; put them back in place of %s", *field.text, redact.Mark)
			}
		}
	}
	return nil
}
