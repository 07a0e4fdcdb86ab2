// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package check is the command that finds, before or beside a running controller, what would keep it from working. It writes nothing.
package check

import (
	"errors"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/flags"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
)

type command struct {
	omni   flags.Omni
	kube   flags.Kube
	config flags.Config
	output string
	opts   options
}

// Command returns `check`.
func Command() *cobra.Command {
	var f command

	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check the config, the keys, RBAC and the backends, and say how to cure each fault",
		Long: `Check what run would need, given the same flags: the config, each key's role and expiry, Omni, Kubernetes, every RBAC verb,
orphaned Services, other installations, the machines' provider data, the pools' capacity and their clashes with other
providers', rules that match nothing, the pod selectors, NetworkPolicies, and subnet overlap. It tries each pool's Service in a
server-side dry run, and repeats the faults that the controller has recorded.
Given an edited config, it says which running machines would move or be released, before anything does.

It writes nothing. Each line starts with ok, warn, FAIL or skip, and the exit code is 1 if any check fails.
Selectors are matched against the pods where the credentials may list them, and else judged by their Services.
The VMs' addresses and the host's cluster IPs must lie outside a cluster's subnets. Those can be seen only with the
operator key; without it, Talos's defaults are compared. With it, check also fails if discovery is off or Talos's
ingress firewall is closed to KubeSpan.`,
		Example: `  omni-kubespan check --omni-service-account-key-file provider.key --omni-operator-key-file operator.key \
    --kubeconfig-file host.kubeconfig --namespace vms --config config.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}

	set := cmd.Flags()

	f.omni.Register(set)
	f.omni.RegisterOperator(set)
	f.kube.Register(set)
	f.config.Register(set)
	flags.RegisterTakeOver(set, &f.opts.TakeOverFrom)
	set.StringVarP(&f.output, "output", "o", string(output.FormatTable), "`format`: table, json or yaml")
	set.BoolVar(&f.opts.LeaderElect, "leader-elect", false, "also check what run needs with this flag")
	set.DurationVar(&f.opts.Timeout, "timeout", 15*time.Second, "how long each check waits for a server")

	return cmd
}

func (f *command) run(cmd *cobra.Command) error {
	opts := f.opts
	if opts.Timeout <= 0 {
		return errors.New("--timeout must be above zero, such as 30s")
	}

	format, err := output.ParseFormat(f.output)
	if err != nil {
		return err
	}

	opts.Config.Value, opts.Config.Err = f.config.Load()

	omni, err := f.omni.Options()
	opts.Endpoint = loaded[string]{Value: omni.Endpoint, Err: err}

	key, err := f.omni.LoadKey()
	opts.Provider, opts.Omni.Err = f.omni.Provider(key)
	opts.Omni.Err = errors.Join(err, opts.Omni.Err)

	if opts.Endpoint.Err == nil {
		if opts.Omni.Err == nil {
			opts.Omni.Value, opts.Omni.Err = omniconn.Dial(omni, key)
		}

		opts.Operator.Value, opts.Operator.Err = f.omni.DialOperator()
	}

	for _, conn := range []*omniconn.Conn{opts.Omni.Value, opts.Operator.Value} {
		if conn != nil {
			defer conn.Close()
		}
	}

	opts.Kubernetes.Value, opts.Kubernetes.Err = f.kube.Client(kube.Needed(opts.Config.Value, opts.LeaderElect))

	var found results

	if format == output.FormatTable {
		found = runChecks(cmd.Context(), opts, cmd.OutOrStdout())
	} else {
		found = runChecks(cmd.Context(), opts, io.Discard)

		if err = format.Encode(cmd.OutOrStdout(), found, false); err != nil {
			return err
		}
	}

	if !found.OK {
		return flags.ExitCodeError(1)
	}

	return nil
}
