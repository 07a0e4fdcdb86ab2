// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/check"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/cleanup"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/flags"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
)

type cleanupFlags struct {
	omni flags.Omni
	kube flags.Kube
	opts cleanup.Options
	yes  bool
}

func newCleanupCommand() *cobra.Command {
	var f cleanupFlags

	cmd := &cobra.Command{
		Use:   "cleanup",
		Short: "List what omni-kubespan has made, and remove it with --yes",
		Long: `List what omni-kubespan has made for one provider, and remove it with --yes. Machines that are alive lose their endpoints.

Stop the controller first: cleanup refuses where it sees one at work. A run that was cut short is finished by the next.

KubeSpan stays on unless --disable-kubespan is given. With the operator key, the cluster's patch is left without an owner,
and a machine whose own patch enabled KubeSpan is left a patch that still does. Without that key, cleanup refuses to
remove a patch that enables KubeSpan. The Services of an External pool are never touched.`,
		Example: `  omni-kubespan cleanup --omni-service-account-key-file provider.key --omni-operator-key-file operator.key \
    --kubeconfig-file host.kubeconfig --namespace vms --cluster prod`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return output.PrintableError(f.run(cmd)) },
	}

	set := cmd.Flags()

	f.omni.Register(set)
	f.omni.RegisterOperator(set)
	f.kube.Register(set)
	set.BoolVar(&f.yes, "yes", false, "remove what is listed")
	set.StringVar(&f.opts.MachineSet, "machine-set", "", "only this machine set, by its exact `name`")
	set.StringVar(&f.opts.Cluster, "cluster", "", "only this cluster, by its exact `name`; needs the operator key")
	set.BoolVar(&f.opts.APIServersOnly, "api-server", false, "only the API server endpoints, so that the machines keep their KubeSpan endpoints")
	set.BoolVar(&f.opts.DisableKubeSpan, "disable-kubespan", false, "also remove our patches that enable KubeSpan, and leave none in their place")
	set.BoolVar(&f.opts.DeleteOrphans, "delete-orphans", false,
		"also delete our Services of which this Omni knows nothing; with the wrong Omni, that is all of them")
	set.DurationVar(&f.opts.Timeout, "timeout", time.Minute, "how long to wait for each step")
	set.DurationVar(&f.opts.QuietPeriod, "quiet-period", 5*time.Second, "how long to watch for a running controller, before and after the removal")

	return cmd
}

func (f *cleanupFlags) validate(cmd *cobra.Command) error {
	// An unset shell variable must not widen the removal to everything.
	for name, value := range map[string]*string{"machine-set": &f.opts.MachineSet, "cluster": &f.opts.Cluster} {
		if *value = strings.TrimSpace(*value); *value == "" && cmd.Flags().Changed(name) {
			return fmt.Errorf("--%s is empty: give a name, or leave the flag out to mean all", name)
		}
	}

	if f.opts.APIServersOnly && f.opts.DisableKubeSpan {
		return errors.New("--api-server leaves KubeSpan alone, and --disable-kubespan does not: leave one out")
	}

	if f.opts.Timeout <= 0 || f.opts.QuietPeriod <= 0 {
		return errors.New("--timeout and --quiet-period must be above zero, such as 30s")
	}

	return nil
}

func (f *cleanupFlags) run(cmd *cobra.Command) error {
	err := f.validate(cmd)
	if err != nil {
		return err
	}

	conn, err := f.omni.Dial()
	if err != nil {
		return err
	}

	defer conn.Close()

	if f.opts.Provider, err = f.omni.Provider(conn.Key()); err != nil {
		return err
	}

	f.opts.State = conn.State

	if _, isProviderKey := conn.Key().ProviderID(); !isProviderKey && f.yes {
		return fmt.Errorf("the key of %s can list, but only an infra provider's can remove: "+
			"have an Admin run `omnictl serviceaccount renew infra-provider:%s`", conn.Key().Name, f.opts.Provider)
	}

	operator, err := f.omni.DialOperator()
	if err != nil {
		return err
	}

	if operator != nil {
		defer operator.Close()

		if err = f.useOperator(cmd.Context(), operator); err != nil {
			return err
		}
	}

	if f.opts.Kubernetes, err = f.kube.Inspector(false); err != nil {
		return err
	}

	return f.clean(cmd, conn.Client.Endpoint())
}

// useOperator finds a key that is too weak before anything is removed, and not half-way.
func (f *cleanupFlags) useOperator(ctx context.Context, operator *omniconn.Conn) error {
	f.opts.Operator = operator.State

	if !f.yes {
		return nil
	}

	ctx, cancel := context.WithTimeout(ctx, f.opts.Timeout)
	defer cancel()

	role, err := check.Role(ctx, operator.State)
	if err == nil && !check.CanOperate(role) {
		err = fmt.Errorf("its role is %s, and it needs Operator", role)
	}

	if err != nil {
		return fmt.Errorf("the key in %s cannot be used: %w", f.omni.OperatorKeyFile, err)
	}

	return nil
}

func (f *cleanupFlags) clean(cmd *cobra.Command, endpoint string) error {
	out := cmd.OutOrStdout()
	say := func(format string, args ...any) { fmt.Fprintln(out, output.Printable(fmt.Sprintf(format, args...))) } //nolint:errcheck

	say("Omni:       %s, provider %s", endpoint, f.opts.Provider)

	if cluster := f.opts.Kubernetes; cluster != nil {
		say("Kubernetes: %s, namespace %s", cluster.Host(), cluster.Namespace())
	} else {
		say("Kubernetes: none given, so no Service is looked for")
	}

	plan, err := cleanup.Survey(cmd.Context(), f.opts)
	if err != nil {
		return err
	}

	plan.Print(out)

	switch narrowedTo := cmp.Or(f.opts.MachineSet, f.opts.Cluster); {
	case plan.Refused() && !f.yes:
		say("Nothing was changed, and with --yes it would be refused.")
	case plan.Refused():
		return plan.Execute(cmd.Context(), out)
	case plan.Changes() == 0 && narrowedTo != "":
		say("Nothing to remove for %q. The name must be exact: list without it to see all.", narrowedTo)
	case plan.Changes() == 0:
		say("Nothing to remove.")
	case !f.yes:
		say("Nothing was changed. Add --yes to make these %d changes.", plan.Changes())
	default:
		if err = plan.Execute(cmd.Context(), out); err != nil {
			return err
		}

		say("Made %d changes.", plan.Changes())
	}

	return nil
}
