package dockerconfig

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"tasklet/runtime"
	"tasklet/runtime/capped"
	"tasklet/runtime/redact"
)

const (
	// helperTimeout leaves a person the time to unlock a keyring.
	helperTimeout = time.Minute
	// tokenUser is the user name with which a helper marks an identity token.
	tokenUser = "<token>"
	// notFound is what every helper says of a registry that it has no login for.
	notFound = "credentials not found in native keychain"
)

var errNoLogin = errors.New(notFound)

// helper is the NAME of a program docker-credential-NAME.
type helper string

// helperLogin is a login as a helper reads and writes it.
type helperLogin struct{ ServerURL, Username, Secret string }

func (h helper) run(ctx context.Context, action, input string) ([]byte, error) {
	program := "docker-credential-" + string(h)
	if strings.ContainsAny(program, `/\`) {
		return nil, fmt.Errorf("the credential helper %.80q is a path; give the NAME of a docker-credential-NAME in PATH", h)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, helperTimeout, fmt.Errorf("it did not answer in %s", helperTimeout))
	defer cancel()
	command := exec.CommandContext(ctx, program, action)
	command.Stdin = strings.NewReader(input)
	output := &capped.Buffer{Max: MaxBytes}
	complaints := &capped.Buffer{Max: 1 << 10}
	command.Stdout = output
	command.Stderr = complaints
	command.WaitDelay = time.Second
	err := command.Run()
	said := bytes.TrimSpace(output.Bytes)
	switch {
	case err == nil, errors.Is(err, exec.ErrWaitDelay): // It may leave an agent running.
		return said, nil
	case string(said) == notFound:
		return nil, errNoLogin
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	}
	// A helper gives its reason on standard output, unless it has printed a login there.
	if len(said) == 0 || bytes.Contains(said, []byte("{")) {
		said = bytes.TrimSpace(complaints.Bytes)
	}
	return nil, fmt.Errorf("%s %s: %w %.300q; repair that helper, or take it out of %s", program, action, err, said, fileName)
}

func (h helper) get(ctx context.Context, key string) (runtime.Credentials, error) {
	output, err := h.run(ctx, "get", key)
	var login helperLogin
	switch {
	case errors.Is(err, errNoLogin):
		return runtime.Credentials{}, nil
	case err != nil:
		return runtime.Credentials{}, err
	case json.Unmarshal(output, &login) != nil:
		return runtime.Credentials{}, fmt.Errorf("docker-credential-%s get: its answer is not a login in JSON", h)
	case login.Username == tokenUser:
		return runtime.Credentials{IdentityToken: login.Secret}, nil
	}
	return runtime.Credentials{Username: login.Username, Password: login.Secret}, nil
}

func (h helper) store(ctx context.Context, login helperLogin) error {
	input, err := json.Marshal(login)
	if err == nil {
		_, err = h.run(ctx, "store", string(input))
	}
	return redact.Error(err, login.Secret)
}
