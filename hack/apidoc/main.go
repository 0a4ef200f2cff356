// Command apidoc is a plugin for buf that writes the manual's page of the Task API's calls and messages.
package main

import (
	"fmt"
	"io"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/pluginpb"
)

const apiPackage = "tasklet.v1"

const heading = `# Calls and messages of the Task API

This page is generated from [the proto files](../../api/tasklet/v1) by ` + "`make generate`" + `.
[The Task API](api.md) explains how to use them.
`

func main() {
	protogen.Options{}.Run(func(plugin *protogen.Plugin) error {
		plugin.SupportedFeatures = uint64(pluginpb.CodeGeneratorResponse_FEATURE_PROTO3_OPTIONAL)
		var services, types strings.Builder
		for _, file := range plugin.Files {
			if file.Desc.Package() != apiPackage {
				continue
			}
			for _, service := range file.Services {
				writeService(&services, service)
			}
			writeTypes(&types, file.Messages, file.Enums)
		}
		_, err := fmt.Fprint(plugin.NewGeneratedFile("api-messages.md", ""), heading, "\n## Services\n", &services, "\n## Messages and enums\n", &types)
		return err
	})
}

func writeService(page io.Writer, service *protogen.Service) {
	writeHeading(page, service.Desc, service.Comments)
	fmt.Fprint(page, "\n| Call | Request | Response | Description |\n|---|---|---|---|\n")
	stream := map[bool]string{true: "stream of "}
	for _, call := range service.Methods {
		request := stream[call.Desc.IsStreamingClient()] + link(call.Desc.Input())
		response := stream[call.Desc.IsStreamingServer()] + link(call.Desc.Output())
		fmt.Fprintf(page, "| `%s` | %s | %s | %s |\n", call.Desc.Name(), request, response, cell(call.Comments))
	}
}

func writeTypes(page io.Writer, messages []*protogen.Message, enums []*protogen.Enum) {
	for _, message := range messages {
		if !message.Desc.IsMapEntry() {
			writeMessage(page, message)
			writeTypes(page, message.Messages, message.Enums)
		}
	}
	for _, enum := range enums {
		writeHeading(page, enum.Desc, enum.Comments)
		fmt.Fprint(page, "\n| Value | Description |\n|---|---|\n")
		for _, value := range enum.Values {
			fmt.Fprintf(page, "| `%s` | %s |\n", value.Desc.Name(), cell(value.Comments))
		}
	}
}

func writeMessage(page io.Writer, message *protogen.Message) {
	writeHeading(page, message.Desc, message.Comments)
	if len(message.Fields) == 0 {
		fmt.Fprint(page, "\nIt has no fields.\n")
		return
	}
	fmt.Fprint(page, "\n| Field | Type | Description |\n|---|---|---|\n")
	for _, field := range message.Fields {
		kind := typeOf(field.Desc)
		if choice := field.Oneof; choice != nil && !choice.Desc.IsSynthetic() {
			kind += fmt.Sprintf(", one of `%s`", choice.Desc.Name())
		}
		fmt.Fprintf(page, "| `%s` | %s | %s |\n", field.Desc.Name(), kind, cell(field.Comments))
	}
}

func writeHeading(page io.Writer, of protoreflect.Descriptor, comments protogen.CommentSet) {
	fmt.Fprintf(page, "\n### %s\n", shortName(of))
	if text := cell(comments); text != "" {
		fmt.Fprintf(page, "\n%s\n", text)
	}
}

func typeOf(field protoreflect.FieldDescriptor) string {
	name := field.Kind().String()
	switch {
	case field.IsMap():
		return fmt.Sprintf("map of %s to %s", typeOf(field.MapKey()), typeOf(field.MapValue()))
	case field.Message() != nil:
		name = link(field.Message())
	case field.Enum() != nil:
		name = link(field.Enum())
	}
	if field.IsList() {
		return "list of " + name
	}
	return name
}

func shortName(of protoreflect.Descriptor) string {
	return strings.TrimPrefix(string(of.FullName()), apiPackage+".")
}

// link gives only the name of a type that is not on the page.
func link(to protoreflect.Descriptor) string {
	name := shortName(to)
	if to.ParentFile().Package() != apiPackage {
		return name
	}
	return fmt.Sprintf("[%s](#%s)", name, strings.ToLower(strings.ReplaceAll(name, ".", "")))
}

// cell puts comments on one line, as text that Markdown leaves alone.
func cell(comments protogen.CommentSet) string {
	text := strings.Join(strings.Fields(string(comments.Leading+comments.Trailing)), " ")
	return strings.NewReplacer("|", `\|`, "<", `\<`, "*", `\*`).Replace(text)
}
