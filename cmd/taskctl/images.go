package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/text"
	"tasklet/cmd/taskctl/internal/view"
	"tasklet/runtime/textfile"
)

type imageView struct {
	ID        string    `json:"id"`
	Tags      []string  `json:"tags"`
	Digests   []string  `json:"digests"`
	SizeBytes uint64    `json:"sizeBytes"`
	CreatedAt time.Time `json:"createdAt,omitzero"`
}

func viewImage(image *pb.Image) imageView {
	return imageView{
		ID: image.GetId(), Tags: append([]string{}, image.GetTags()...), Digests: append([]string{}, image.GetDigests()...),
		SizeBytes: image.GetSizeBytes(), CreatedAt: view.Time(image.GetCreateTime()),
	}
}

func shortDigest(digest string) string {
	_, hex, _ := strings.Cut(digest, ":")
	return hex[:min(len(hex), 12)]
}

// showImages has a row for each tag.
func (a *app) showImages(images []*pb.Image) error {
	views := []imageView{}
	rows := [][]string{}
	for _, image := range images {
		views = append(views, viewImage(image))
		names := image.GetTags()
		if len(names) == 0 {
			names = []string{cmp.Or(image.GetDigests()...)}
		}
		for _, name := range names {
			rows = append(rows, []string{name, shortDigest(image.GetId()), text.Bytes(image.GetSizeBytes())})
		}
	}
	slices.SortFunc(rows, slices.Compare)
	return show(a.format, views, append([][]string{{"NAME", "ID", "SIZE"}}, rows...))
}

func (a *app) imagesCommand() *cobra.Command {
	var quiet bool
	command := &cobra.Command{
		Use: "images", Short: "List the node's images", Args: argCount(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			list, err := a.client.Images.ListImages(command.Context(), &pb.ListImagesRequest{})
			if err != nil {
				return err
			}
			if quiet {
				return showIDs(list.GetImages(), (*pb.Image).GetId)
			}
			return a.showImages(list.GetImages())
		},
	}
	quietFlag(command, &quiet)
	return command
}

func (a *app) pullCommand() *cobra.Command {
	var username string
	command := &cobra.Command{
		Use: "pull [--username USER] NAME", Short: "Download an image", Args: argCount(1, 1),
		RunE: func(command *cobra.Command, args []string) error {
			req := &pb.PullImageRequest{Name: args[0], Username: username, FrameworkId: a.framework}
			if username != "" {
				var err error
				if req.Password, err = readPassword(); err != nil {
					return err
				}
			} else {
				req.Login = a.storedLogin(command.Context(), args[0])
			}
			bars := newProgressBars()
			image, err := a.client.Pull(command.Context(), req, bars.layer)
			bars.close()
			if err != nil {
				return err
			}
			return show(a.format, viewImage(image), [][]string{{image.GetId()}})
		},
	}
	command.Flags().StringVarP(&username, "username", "u", "", "log in for this pull alone, with the password from standard input")
	return command
}

func readPassword() (string, error) {
	if fd := int(os.Stdin.Fd()); term.IsTerminal(fd) {
		fmt.Fprint(os.Stderr, "Password: ")
		defer fmt.Fprintln(os.Stderr)
		password, err := term.ReadPassword(fd)
		return string(password), err
	}
	// All of it, since some registries take a key file as the password.
	password, err := textfile.ReadStream("the password", os.Stdin, 1<<20)
	return strings.TrimRight(password, "\r\n"), err
}

func (a *app) importCommand() *cobra.Command {
	var name string
	command := &cobra.Command{
		Use: "import [--name NAME] FILE", Short: "Add the images of an OCI or `docker save` archive; - is standard input", Args: argCount(1, 1),
		RunE: func(command *cobra.Command, args []string) (err error) {
			file := os.Stdin
			if args[0] != "-" {
				if file, err = os.Open(args[0]); err != nil {
					return err
				}
				defer file.Close()
			}
			bars := newProgressBars()
			images, err := a.client.Import(command.Context(), bars.upload(file), name, bars.layer)
			bars.close()
			if err != nil {
				return err
			}
			return a.showImages(images)
		},
	}
	command.Flags().StringVar(&name, "name", "", "an extra name for the image, if the archive has only one")
	return command
}

func (a *app) rmiCommand() *cobra.Command {
	return &cobra.Command{
		Use: "rmi NAME|ID...", Short: "Remove images, or one of an image's tags; tasks that run on them go on", Args: argCount(1, anyCount),
		RunE: func(command *cobra.Command, names []string) (failure error) {
			for _, name := range names {
				if _, err := a.client.Images.RemoveImage(command.Context(), &pb.RemoveImageRequest{Name: name}); err != nil {
					a.printError(err)
					failure = exitStatus(1)
				}
			}
			return failure
		},
	}
}
