// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package plan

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
	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// maxMachineSetLength is far above any name that Omni or a provider takes.
const maxMachineSetLength = 253

type command struct {
	config flags.Config
	id     string
	output string
	in     Input
}

// Command returns `plan`.
func Command() *cobra.Command {
	var c command

	cmd := &cobra.Command{
		Use:   "plan --machine-set NAME",
		Short: "Print what a machine set would announce, its Services and patches, and the firewall rules and NetworkPolicy that it needs",
		Long: `Print the endpoints, firewall rules, Services and patches that a machine set would get, and what cannot be known yet.
It tells whether the machines would hide their own addresses (stable) or announce them (all), and why. It also prints the
rule for Talos's ingress firewall and the NetworkPolicy that they need, if those are in use.

It works offline, from the config and the flags alone, with the controller's own decisions. The exit code is 1 if a machine would get no port.`,
		Example: `  omni-kubespan plan --config config.yaml --machine-set prod-control-planes --count 3
  omni-kubespan plan --machine-set edge-workers --provider-data 'kubespan: {expose: true, ports: 52010-52014}' -o yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd) },
	}

	set := cmd.Flags()

	c.config.Register(set)
	set.StringVar(&c.in.MachineSet, "machine-set", "", "the machine set's `name`, such as prod-control-planes for the cluster prod")
	set.StringVar(&c.in.Machine, "machine", "", "plan only the machine of the set that has this request `ID` or UUID, with its own rule")
	set.IntVar(&c.in.Count, "count", 3, "how many machines it has, at most "+strconv.Itoa(MaxCount))
	set.StringVar(&c.in.TalosVersion, "talos-version", strings.TrimSpace(gendata.VersionTag), "its Talos `version`, which decides the form of the patches")
	set.StringVar(&c.in.ProviderData, "provider-data", "", "its MachineClass's provider data, as `YAML`")
	set.StringVar(&c.id, "id", string(flags.DefaultProvider), "infra provider `ID`")
	set.StringVar(&c.in.Namespace, "namespace", metav1.NamespaceDefault, "`namespace` of the VMs and their Services")
	set.StringVarP(&c.output, "output", "o", string(output.FormatTable), "`format`: table, json or yaml")
	cmd.MarkFlagsMutuallyExclusive("machine", "count")

	return cmd
}

func (c *command) run(cmd *cobra.Command) error {
	in := c.in
	in.MachineSet, in.TalosVersion = strings.TrimSpace(in.MachineSet), strings.TrimSpace(in.TalosVersion)
	in.Provider = cmp.Or(resources.Provider(strings.TrimSpace(c.id)), flags.DefaultProvider)

	if in.Machine = strings.TrimSpace(in.Machine); in.Machine != "" {
		in.Count = 1
	}

	switch {
	case in.MachineSet == "":
		return errors.New("no machine set: give --machine-set, such as prod-control-planes for the cluster prod")
	case len(in.MachineSet) > maxMachineSetLength:
		return fmt.Errorf("--machine-set is longer than %d characters", maxMachineSetLength)
	case strings.ContainsAny(in.MachineSet, "*?[") || strings.ContainsFunc(in.MachineSet, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) }):
		return fmt.Errorf("--machine-set %q is no name: give that of one set, without a glob or spaces", in.MachineSet)
	}

	format, err := output.ParseFormat(c.output)
	if err != nil {
		return err
	}

	// With no cluster needed, this only checks the namespace's name.
	if _, err = (&flags.Kube{Namespace: in.Namespace}).RESTConfig(false); err != nil {
		return err
	}

	if in.Config, err = c.config.Load(); err != nil {
		return err
	}

	made, err := Make(in)
	if err != nil {
		return err
	}

	if err = made.Print(cmd.OutOrStdout(), format); err != nil || made.Fits() {
		return err
	}

	return errors.New("not every machine would get a port: see the PoolFull warning")
}
