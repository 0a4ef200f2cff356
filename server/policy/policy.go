// Package policy says what callers from other hosts may do: Mesos principals,
// and holders of client certificates. But for reading its file, it is pure.
package policy

import (
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Policy has the entries of a policy file. The zero value has none.
type Policy struct {
	Version    int              `toml:"version"`
	Principals map[string]Entry `toml:"principals"`
	// Anonymous is for the callers of a shim that has no authentication.
	Anonymous Entry            `toml:"anonymous"`
	Clients   map[string]Entry `toml:"clients"`
}

// Entry is what one caller is given. The zero value is what a caller with no entry gets.
type Entry struct {
	// Unlimited turns every check off.
	Unlimited bool `toml:"unlimited"`
	// Users are for tasks without an image, each as USER or USER:GROUP. Nil stands for defaultUsers.
	Users *[]string `toml:"users"`
	// Each path includes all that is beneath it.
	ReadOnlyPaths   []string `toml:"read-only-paths"`
	WritablePaths   []string `toml:"writable-paths"`
	RuntimeHandlers []string `toml:"runtime-handlers"`
	// Capabilities may be added, and Devices given to containers.
	Capabilities []string `toml:"capabilities"`
	Devices      []string `toml:"devices"`
}

// Grant is a caller's entry, with the names that its refusals need.
type Grant struct {
	Entry
	// caller is for a sentence, and table is the entry's heading in the file.
	caller, table string
	// volumeOwner is the owner of its named volumes. It is never empty, which is the operator.
	volumeOwner string
}

// Principal takes the name that was authenticated, which is empty if none was.
func (p Policy) Principal(name string) Grant {
	if name == "" {
		return Grant{
			Entry:       p.Anonymous,
			caller:      "a caller without credentials",
			table:       "[anonymous] in the shim's --policy file",
			volumeOwner: "mesos:",
		}
	}
	return Grant{
		Entry:       p.Principals[name],
		caller:      fmt.Sprintf("the principal %q", name),
		table:       fmt.Sprintf("[principals.%q] in the shim's --policy file", name),
		volumeOwner: "mesos:" + name,
	}
}

// Client takes the common name of a certificate.
func (p Policy) Client(name string) Grant {
	return Grant{
		Entry:       p.Clients[name],
		caller:      fmt.Sprintf("the client %q", name),
		table:       fmt.Sprintf("[clients.%q] in the node's --policy file", name),
		volumeOwner: "client:" + name,
	}
}

// Deny refuses an action that only an unlimited caller may take.
func (g Grant) Deny(action string) error {
	return g.deny(action, "set unlimited = true")
}

// deny takes a remedy that ends with a change to the caller's entry.
func (g Grant) deny(action, remedy string) error {
	return status.Errorf(codes.PermissionDenied, "%s may not %s; %s under %s", g.caller, action, remedy, g.table)
}
