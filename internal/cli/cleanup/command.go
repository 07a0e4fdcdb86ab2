// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package cleanup is the command that removes what omni-kubespan has made, for machines that may well be alive.
//
// It keeps no record of its own. Each run works out its steps from what is left, and what leads to the rest goes last,
// so a run that was cut short is finished by the next.
package cleanup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/flags"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
)

type command struct {
	omni flags.Omni
	kube flags.Kube
	opts options
	yes  bool
}

// Command returns `cleanup`.
func Command() *cobra.Command {
	var f command

	cmd := &cobra.Command{
		Use:   "cleanup",
		Short: "List what omni-kubespan has made and what its removal costs live machines, and remove it with --yes",
		Long: `List what omni-kubespan has made for one provider, and remove it with --yes. Machines that are alive lose their endpoints,
and about half an hour later each drops out of the mesh for up to 15 minutes.

Stop the controller first: cleanup refuses where it sees one at work. A run that was cut short is finished by the next.
To take endpoints away while it runs, one machine of a set at a time, give their rule "expose: false" and "running: follow".
Only --orphans works beside a running controller: it removes our Services of which this Omni knows nothing, and nothing else.

KubeSpan stays on unless --disable-kubespan is given. With the operator key, the cluster's patch is left without an owner,
and a machine whose own patch enabled KubeSpan is left a patch that still does. Without that key, cleanup refuses to
remove a patch that enables KubeSpan. With it, machines also keep the routing rules of kubespan.directNetworks, and one
that hides its own addresses keeps its Service until it announces them again. The Services of an External pool are never touched.`,
		Example: `  omni-kubespan cleanup --omni-service-account-key-file provider.key --omni-operator-key-file operator.key \
    --kubeconfig-file host.kubeconfig --namespace vms --cluster prod`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}

	set := cmd.Flags()

	f.omni.Register(set)
	f.omni.RegisterOperator(set)
	f.kube.Register(set)
	set.StringVar(&f.opts.takeOverFrom, "take-over-from", "",
		"go on although the installation with this `name` ran on another host cluster, whose Services then stay")
	set.BoolVar(&f.yes, "yes", false, "remove what is listed")
	set.StringVar(&f.opts.machineSet, "machine-set", "", "only this machine set, by its exact `name`")
	set.StringVar(&f.opts.cluster, "cluster", "", "only this cluster, by its exact `name`; needs the operator key")
	set.BoolVar(&f.opts.apiServersOnly, "api-server", false, "only the API server endpoints, so that the machines keep their KubeSpan endpoints")
	set.BoolVar(&f.opts.orphansOnly, "orphans", false, "only our Services of which this Omni knows nothing; the controller may run meanwhile")
	set.BoolVar(&f.opts.disableKubeSpan, "disable-kubespan", false, "also remove our patches that enable KubeSpan, and leave none in their place")
	set.BoolVar(&f.opts.deleteOrphans, "delete-orphans", false,
		"also delete our Services of which this Omni knows nothing; with the wrong Omni, that is all of them")
	set.DurationVar(&f.opts.timeout, "timeout", time.Minute, "how long to wait for each step")
	set.DurationVar(&f.opts.quietPeriod, "quiet-period", 5*time.Second, "how long to watch for a running controller, before and after the removal")

	return cmd
}

func (f *command) validate(cmd *cobra.Command) error {
	// An unset shell variable must not widen the removal to everything.
	for name, value := range map[string]*string{"machine-set": &f.opts.machineSet, "cluster": &f.opts.cluster} {
		if *value = strings.TrimSpace(*value); *value == "" && cmd.Flags().Changed(name) {
			return fmt.Errorf("--%s is empty: give a name, or leave the flag out to mean all", name)
		}
	}

	if f.opts.apiServersOnly && f.opts.disableKubeSpan {
		return errors.New("--api-server leaves KubeSpan alone, and --disable-kubespan does not: leave one out")
	}

	if f.opts.orphansOnly && f.opts.disableKubeSpan {
		return errors.New("--orphans leaves KubeSpan alone, and --disable-kubespan does not: leave one out")
	}

	if f.opts.timeout <= 0 || f.opts.quietPeriod <= 0 {
		return errors.New("--timeout and --quiet-period must be above zero, such as 30s")
	}

	return nil
}

func (f *command) run(cmd *cobra.Command) error {
	err := f.validate(cmd)
	if err != nil {
		return err
	}

	conn, err := f.omni.Dial()
	if err != nil {
		return err
	}

	defer conn.Close()

	if f.opts.provider, err = f.omni.Provider(conn.Key()); err != nil {
		return err
	}

	f.opts.omni = conn.State

	if _, isProviderKey := conn.Key().ProviderID(); !isProviderKey && f.yes {
		return fmt.Errorf("the key of %s can list, but only an infra provider's can remove: "+
			"have an Admin run `omnictl serviceaccount renew infra-provider:%s`", conn.Key().Name, f.opts.provider)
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

	offered := os.Getenv(clientcmd.RecommendedConfigPathEnvVar) != "" || os.Getenv("KUBERNETES_SERVICE_HOST") != ""

	if f.opts.kubernetes, err = f.kube.Client(offered); err != nil {
		return err
	}

	return f.clean(cmd, conn.Client.Endpoint())
}

// useOperator finds a key that is too weak before anything is removed, and not half-way.
func (f *command) useOperator(ctx context.Context, operator *omniconn.Conn) error {
	f.opts.operator = operator.State

	if !f.yes {
		return nil
	}

	ctx, cancel := context.WithTimeout(ctx, f.opts.timeout)
	defer cancel()

	role, err := omnistate.ReadRole(ctx, operator.State)
	if err == nil && !role.CanOperate() {
		err = fmt.Errorf("its role is %s, and it needs Operator", role)
	}

	if err != nil {
		return fmt.Errorf("the key in %s cannot be used: %w", f.omni.OperatorKeyFile, err)
	}

	return nil
}

func (f *command) clean(cmd *cobra.Command, endpoint string) error {
	out := cmd.OutOrStdout()
	say := func(format string, args ...any) { output.Line(out, format, args...) }

	say("Omni:       %s, provider %s", endpoint, f.opts.provider)

	if cluster := f.opts.kubernetes; cluster != nil {
		say("Kubernetes: %s, namespace %s", cluster.Host, cluster.Namespace)
	} else {
		say("Kubernetes: none given, so no Service is looked for")
	}

	plan, err := newPlan(cmd.Context(), f.opts)
	if err != nil {
		return err
	}

	plan.print(out)

	switch narrowedTo := cmp.Or(f.opts.machineSet, f.opts.cluster); {
	case len(plan.refusals) > 0 && !f.yes:
		say("Nothing was changed, and with --yes it would be refused.")
	case len(plan.refusals) > 0:
		return errors.New("refused, so nothing was removed")
	case plan.changes() == 0 && narrowedTo != "":
		say("Nothing to remove for %q. The name must be exact: list without it to see all.", narrowedTo)
	case plan.changes() == 0:
		say("Nothing to remove.")
	case !f.yes:
		say("Nothing was changed. Add --yes to make these %d changes.", plan.changes())
	default:
		if err = plan.execute(cmd.Context(), f.opts, out, cmd.ErrOrStderr()); err != nil {
			return err
		}

		say("Made %d changes.", plan.changes())
	}

	return nil
}
