// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package status is the command that prints a report, watches it, or waits for a link in it.
package status

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/flags"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

type options struct {
	omni       flags.Omni
	context    flags.Context
	kube       flags.Kube
	machineSet string
	cluster    string
	output     string
	wait       string
	timeout    time.Duration
	watch      bool
	peers      bool
}

// Command returns `status`.
func Command() *cobra.Command {
	var f options

	cmd := &cobra.Command{
		Use:   "status [MACHINE]",
		Short: "Show what each machine announces, how far it has come, and why it is no further",
		Long: `Show one row for each machine. For one MACHINE, a machine request's ID or a UUID, show all that it announces and each link of its chain:

  Selected, PortClaimed, Service, Address, Backend, PatchWritten, PatchApplied, PeersUp

status needs only Omni, with a service account key or else your omnictl context. The last two links take the Reader role.
Given --kubeconfig-file or --namespace, it also lists orphans: our Services of which this Omni knows nothing.

With --wait it exits with 0 once the link holds and no machine moves or waits to, 2 after --timeout, and 3 if the link
cannot be seen. 1 is any other failure. Machines that a rule denies or has released are not waited for.`,
		Example: `  omni-kubespan status
  omni-kubespan status --cluster prod
  omni-kubespan status prod-control-planes-x7k2p9
  omni-kubespan status --machine-set prod-control-planes --wait=PatchApplied --timeout 15m`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("timeout") && f.wait == "" {
				return errors.New("--timeout goes with --wait")
			}

			cluster, err := f.kube.Client(cmd.Flags().Changed("namespace"))
			if err != nil {
				return err
			}

			if cluster != nil && (f.watch || f.wait != "") {
				return errors.New("orphans are looked for only once: leave out the Kubernetes flags, or --watch and --wait")
			}

			return f.run(cmd.Context(), strings.TrimSpace(strings.Join(args, "")), cluster)
		},
	}

	set := cmd.Flags()

	f.omni.Register(set)
	f.context.Register(set)
	f.kube.Register(set)
	set.StringVar(&f.machineSet, "machine-set", "", "show only the machines of the set with this `name`")
	set.StringVar(&f.cluster, "cluster", "", "show only the machines of the cluster with this `name`")
	set.StringVarP(&f.output, "output", "o", string(output.FormatTable), "`format`: table, json or yaml")
	set.BoolVarP(&f.watch, "watch", "w", false, "keep printing what changes")
	set.BoolVar(&f.peers, "peers", true, "ask each machine for its KubeSpan peers")
	set.StringVar(&f.wait, "wait", "", "wait until this `link` holds for every machine")
	set.DurationVar(&f.timeout, "timeout", 10*time.Minute, "how long to --wait; 0 is for ever")

	set.Lookup("wait").NoOptDefVal = string(resources.LinkPeersUp)
	set.Lookup("id").Usage = "infra provider `ID` (default: from the key's name, else all that have machine requests)"

	return cmd
}

func (f *options) run(ctx context.Context, machine string, cluster *kube.Client) error {
	format, err := output.ParseFormat(f.output)
	if err != nil {
		return err
	}

	goal, err := f.goal(machine)
	if err != nil {
		return err
	}

	omni, provider, err := f.omni.Connect(ctx, f.context)
	if err != nil {
		return err
	}

	defer omni.Close() //nolint:errcheck // nothing was written

	query := report.Query{
		Provider: provider, Machine: machine, MachineSet: strings.TrimSpace(f.machineSet), Cluster: strings.TrimSpace(f.cluster), Kubernetes: cluster,
		SkipPeers: !f.peers || (goal != "" && goal != resources.LinkPeersUp),
	}
	reader := report.NewReader(omni, query)
	printer := &printer{
		out: os.Stdout, format: format, detail: machine != "", stream: f.watch,
		colour: output.TakesColour(os.Stdout),
	}

	switch {
	case goal != "":
		return f.waitFor(ctx, goal, query, reader, printer)
	case f.watch:
		return watch(ctx, reader, printer)
	}

	current, err := reader.Read(ctx)

	switch {
	case err != nil:
		return err
	case len(current.Orphans) > 0:
		return printer.print(current)
	case len(current.Machines) == 0 && machine != "":
		return fmt.Errorf("no machine %q: `omni-kubespan status` lists them", machine)
	case len(current.Machines) == 0 && query.MachineSet != "":
		return fmt.Errorf("no machine in a set %q: a cluster's control planes are in <cluster>-control-planes", query.MachineSet)
	case len(current.Machines) == 0 && query.Cluster != "":
		return fmt.Errorf("no machine of an infra provider in a cluster %q: `omnictl get clusters` lists the clusters", query.Cluster)
	default:
		return printer.print(current)
	}
}

// watch ends with a signal.
func watch(ctx context.Context, reader *report.Reader, printer *printer) error {
	away := false

	for current, err := range reader.Follow(ctx) {
		switch {
		case report.IsRefusal(err):
			return err
		case err != nil && !away:
			output.Line(os.Stderr, "Omni does not answer, so what is shown may be old; trying again: %v", err)
		case err == nil && away:
			output.Line(os.Stderr, "Omni answers again.")
		}

		if away = err != nil; away {
			continue
		}

		if err = printer.print(current); err != nil {
			return err
		}
	}

	return nil
}
