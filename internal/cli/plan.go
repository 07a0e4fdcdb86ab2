// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/siderolabs/talos/pkg/machinery/gendata"
	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/flags"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/plan"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/status"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// maxMachineSetLength is far above any name that Omni or a provider takes.
const maxMachineSetLength = 253

type planFlags struct {
	config flags.Config
	id     string
	output string
	in     plan.Input
}

func newPlanCommand() *cobra.Command {
	var f planFlags

	cmd := &cobra.Command{
		Use:   "plan --machine-set NAME",
		Short: "Print the endpoints, firewall rules, Services and patches that a machine set would get",
		Long: `Print the endpoints, firewall rules, Services and patches that a machine set would get, and what cannot be known yet.

It works offline, from the config and the flags alone, with the controller's own decisions. The exit code is 1 if a machine would get no port.`,
		Example: `  omni-kubespan plan --config config.yaml --machine-set prod-control-planes --count 3
  omni-kubespan plan --machine-set edge-workers --provider-data 'kubespan: {expose: true, ports: 52010-52014}' -o yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}

	set := cmd.Flags()

	f.config.Register(set)
	set.StringVar(&f.in.MachineSet, "machine-set", "", "the machine set's `name`, such as prod-control-planes for the cluster prod")
	set.IntVar(&f.in.Count, "count", 3, "how many machines it has, at most "+strconv.Itoa(plan.MaxCount))
	set.StringVar(&f.in.TalosVersion, "talos-version", strings.TrimSpace(gendata.VersionTag), "its Talos `version`, which decides the form of the patches")
	set.StringVar(&f.in.ProviderData, "provider-data", "", "its MachineClass's provider data, as `YAML`")
	set.StringVar(&f.id, "id", string(flags.DefaultProvider), "infra provider `ID`")
	set.StringVar(&f.in.Namespace, "namespace", metav1.NamespaceDefault, "`namespace` of the VMs and their Services")
	set.StringVarP(&f.output, "output", "o", string(status.FormatTable), "`format`: table, json or yaml")

	return cmd
}

func (f *planFlags) run(cmd *cobra.Command) error {
	in := f.in
	in.MachineSet, in.TalosVersion = strings.TrimSpace(in.MachineSet), strings.TrimSpace(in.TalosVersion)
	in.Provider = cmp.Or(resources.Provider(strings.TrimSpace(f.id)), flags.DefaultProvider)

	switch {
	case in.MachineSet == "":
		return errors.New("no machine set: give --machine-set, such as prod-control-planes for the cluster prod")
	case len(in.MachineSet) > maxMachineSetLength:
		return fmt.Errorf("--machine-set is longer than %d characters", maxMachineSetLength)
	case strings.ContainsAny(in.MachineSet, "*?[") || strings.ContainsFunc(in.MachineSet, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) }):
		return fmt.Errorf("--machine-set %q is no name: give that of one set, without a glob or spaces", in.MachineSet)
	}

	format, err := status.ParseFormat(f.output)
	if err != nil {
		return fmt.Errorf("--output: %w", err)
	}

	// With no cluster needed, this only checks the namespace's name.
	if _, err = (&flags.Kube{Namespace: in.Namespace}).RESTConfig(false); err != nil {
		return err
	}

	if in.Config, err = f.config.Load(); err != nil {
		return err
	}

	made, err := plan.Make(in)
	if err != nil {
		return status.PrintableError(err)
	}

	if err = made.Print(cmd.OutOrStdout(), format); err != nil || made.Fits() {
		return err
	}

	return errors.New("not every machine would get a port: see the PoolFull warning")
}
