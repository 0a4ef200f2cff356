package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/distribution/reference"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/dockerconfig"
	"tasklet/runtime/redact"
	"tasklet/server/model"
)

// dockerConfigDir is where Docker has it, so that a login with either program serves both.
func dockerConfigDir() (string, error) {
	if dir := os.Getenv("DOCKER_CONFIG"); dir != "" {
		return dir, nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w; set DOCKER_CONFIG to a directory for logins", err)
	}
	return filepath.Join(home, ".docker"), nil
}

// storedLogin is nil if the user has none for an image's registry. The image may need none, so a
// fault is only reported.
func (a *app) storedLogin(ctx context.Context, image string) *pb.RegistryLogin {
	name, nameErr := reference.ParseDockerRef(strings.TrimSpace(image))
	dir, dirErr := dockerConfigDir()
	if nameErr != nil || dirErr != nil {
		return nil
	}
	login, err := findLogin(ctx, dir, name.Name())
	if err != nil {
		a.printError(fmt.Errorf("going on without a login: %w", err))
	}
	return login
}

func findLogin(ctx context.Context, dir, repository string) (*pb.RegistryLogin, error) {
	config, err := dockerconfig.Read(dir)
	if err != nil {
		return nil, err
	}
	credentials, err := config.Find(ctx, repository)
	return model.RegistryLogin(credentials), err
}

// registryOf takes the arguments of login and logout.
func registryOf(args []string) (string, error) {
	registry := dockerconfig.Normalize(cmp.Or(cmp.Or(args...), "docker.io"))
	if strings.Contains(registry, "@") {
		return "", errors.New("give the user with --username and the password on standard input, and not in the registry's name")
	}
	host, _, _ := strings.Cut(registry, "/")
	return host, nil
}

func (a *app) loginCommand() *cobra.Command {
	var username string
	command := &cobra.Command{
		Use: "login [--username USER] [REGISTRY]", Short: "Check a login to a registry, and store it as Docker does", Args: argCount(0, 1),
		Long: "Check a login to a registry, by default Docker Hub, and store it as Docker does.\n" +
			"The password comes from standard input. `run` and `pull` then send the login to the node.",
		Example: "  taskctl login -u me registry.example.com <password.txt\n  sudo DOCKER_CONFIG=/etc/tasklet/docker taskctl login -u node   # for all the node's pulls",
		RunE: func(command *cobra.Command, args []string) error {
			registry, err := registryOf(args)
			if err != nil {
				return err
			}
			dir, err := dockerConfigDir()
			if err != nil {
				return err
			}
			login, err := askLogin(username)
			if err != nil {
				return err
			}
			if _, err := a.client.Images.CheckLogin(command.Context(), &pb.CheckLoginRequest{Registry: registry, Login: login}); err != nil {
				return err
			}
			helper, err := dockerconfig.Login(command.Context(), dir, registry, login.GetUsername(), login.GetPassword())
			if err != nil {
				return err
			}
			place := "unencrypted, in " + dockerconfig.Path(dir)
			if helper != "" {
				place = "with docker-credential-" + helper
			}
			fmt.Fprintf(command.OutOrStdout(), "Logged in to %s. The password is stored %s.\n", registry, place)
			return nil
		},
	}
	command.Flags().StringVarP(&username, "username", "u", "", "the user, who is asked for on a terminal")
	command.Flags().Bool("password-stdin", false, "changes nothing, and is for scripts that were written for Docker")
	return command
}

func askLogin(username string) (*pb.RegistryLogin, error) {
	if username == "" && term.IsTerminal(int(os.Stdin.Fd())) {
		fmt.Fprint(os.Stderr, "Username: ")
		_, _ = fmt.Scanln(&username) // With none, the check below fails.
	}
	if username = strings.TrimSpace(username); username == "" || strings.Contains(username, ":") {
		return nil, errors.New("give --username, which has no colon in it, and the password on standard input")
	}
	password, err := readPassword()
	if err == nil && password == "" {
		err = errors.New("the password is empty; give it on standard input")
	}
	return &pb.RegistryLogin{Username: username, Password: password}, err
}

func logoutCommand() *cobra.Command {
	return &cobra.Command{
		Use: "logout [REGISTRY]", Short: "Remove the stored login to a registry", Args: argCount(0, 1),
		RunE: func(command *cobra.Command, args []string) error {
			registry, err := registryOf(args)
			if err != nil {
				return err
			}
			dir, err := dockerConfigDir()
			if err != nil {
				return err
			}
			removed, err := dockerconfig.Logout(command.Context(), dir, registry)
			if err != nil {
				return err
			}
			if removed {
				fmt.Fprintf(command.OutOrStdout(), "Logged out of %s.\n", registry)
			} else {
				fmt.Fprintf(command.OutOrStdout(), "There was no login to %q.\n", redact.ImageName(registry))
			}
			return nil
		},
	}
}
