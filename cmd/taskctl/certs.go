package main

import (
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"tasklet/api/mtls"
)

// isCertName is true of a name that is safe both in a certificate and as a folder's.
func isCertName(name string) bool {
	return len(name) <= 253 && regexp.MustCompile(`^\w[\w.-]*$`).MatchString(name)
}

func certsCommand() *cobra.Command {
	var nodes, clients []string
	var days uint16
	command := &cobra.Command{
		Use:   "certs DIR [--node HOST[,HOST]...]... [--client NAME]...",
		Short: "Make a CA, and certificates for the Task API over TCP",
		Long: "Make a CA in DIR unless it has one, and a directory for --tls-dir for each node and client.\n" +
			"Naming a node or a client again renews its certificate. A client has full control of every node of the CA whose --policy does not limit it.",
		Example: "  taskctl certs pki --node node1.example.com,10.0.0.1 --client admin",
		Args:    argCount(1, 1),
		RunE: func(command *cobra.Command, args []string) error {
			hosts, err := checkCertNames(nodes, clients)
			if err != nil {
				return err
			} else if days == 0 {
				return errors.New("--days must be at least 1")
			}
			authority, err := mtls.OpenAuthority(args[0])
			if err != nil {
				return err
			}
			life := time.Duration(days) * 24 * time.Hour
			for _, names := range hosts {
				dir := filepath.Join(args[0], "nodes", strings.ReplaceAll(names[0], ":", "_"))
				if err := authority.IssueServer(dir, life, names...); err != nil {
					return err
				}
				fmt.Fprintln(command.OutOrStdout(), dir)
			}
			for _, name := range clients {
				dir := filepath.Join(args[0], "clients", name)
				if err := authority.IssueClient(dir, life, name); err != nil {
					return err
				}
				fmt.Fprintln(command.OutOrStdout(), dir)
			}
			return nil
		},
	}
	command.Flags().StringArrayVar(&nodes, "node", nil, "the names and addresses by which one node is reached, with commas between")
	command.Flags().StringSliceVar(&clients, "client", nil, "a client's name")
	command.Flags().Uint16Var(&days, "days", 365, "how long the certificates last")
	return command
}

// checkCertNames returns the hosts of each node.
func checkCertNames(nodes, clients []string) (hosts [][]string, err error) {
	if len(nodes)+len(clients) == 0 {
		return nil, errors.New("name at least one --node or --client")
	}
	if i := slices.IndexFunc(clients, func(name string) bool { return !isCertName(name) }); i >= 0 {
		return nil, fmt.Errorf("the client name %q may have only letters, digits and _.-", clients[i])
	}
	for _, node := range nodes {
		names := strings.Split(node, ",")
		for i := range names {
			names[i] = strings.Trim(names[i], " []")
			if net.ParseIP(names[i]) == nil && !isCertName(names[i]) {
				return nil, fmt.Errorf("%q is not a host name or an IP address; give it without a scheme or a port", names[i])
			}
		}
		hosts = append(hosts, names)
	}
	return hosts, nil
}
