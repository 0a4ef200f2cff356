package taskfile

import (
	"regexp"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/redact"
)

var (
	// urlPassword is narrow, since it is used on scripts, which must still run when they
	// are printed. It takes neither a port nor a shell's variable for a password.
	urlPassword = regexp.MustCompile(`(\w://[^\s/:@'"\[]*:)(?:\d+|\d*[^\d\s/$'",;][^\s'"]*)@`)
	// redacted finds the places where a Document has left something out.
	redacted = regexp.MustCompile(`(?:^|[:/])` + redact.Mark + `@|[?#]` + redact.Mark + `$`)
)

// hidePasswords is for text that may have URLs in it.
func hidePasswords(text string) string {
	return urlPassword.ReplaceAllString(text, "${1}"+redact.Mark+"@")
}

func hideInList(words []string) (hidden []string) {
	for _, word := range words {
		hidden = append(hidden, hidePasswords(word))
	}
	return hidden
}

func hideInMap(values map[string]string) map[string]string {
	hidden := map[string]string{}
	for name, value := range values {
		hidden[name] = hidePasswords(value)
	}
	return hidden
}

func hideInURIs(uris []*pb.Uri) (hidden []*pb.Uri) {
	for _, uri := range uris {
		uri = proto.CloneOf(uri)
		if strings.HasPrefix(strings.ToLower(uri.GetValue()), "http") {
			uri.Value = redact.URL(uri.GetValue())
		}
		hidden = append(hidden, uri)
	}
	return hidden
}

func isRedacted(text string) bool {
	return strings.Contains(text, redact.Mark) && redacted.MatchString(text)
}
