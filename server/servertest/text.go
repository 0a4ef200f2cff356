package servertest

import (
	"fmt"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
)

// Text merges into message each of texts, which are in protobuf's text form.
func Text[M proto.Message](message M, texts ...string) M {
	for _, text := range texts {
		part := message.ProtoReflect().New().Interface()
		if err := (prototext.UnmarshalOptions{AllowPartial: true}).Unmarshal([]byte(text), part); err != nil {
			panic(fmt.Sprintf("%s: %v", text, err))
		}
		proto.Merge(message, part)
	}
	return message
}
