// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/omni-kubespan/omni-kubespan/controllers"
	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

var readOnly = []rbacv1.PolicyRule{{
	APIGroups: []string{"", "discovery.k8s.io"}, Resources: []string{"services", "events", "endpointslices"}, Verbs: []string{"get", "list", "watch"},
}}

// dryRun has credentials that can only read.
type dryRun struct {
	instance interface {
		Logs() string
		Stop()
	}

	t      *testing.T
	env    *harness.Env
	writes int
}

type dryLine struct {
	Labels map[string]string `json:"labels"`
	Msg    string            `json:"msg"`
	Type   string            `json:"type"`
	ID     string            `json:"id"`
	Patch  string            `json:"patch"`
}

func startDryRun(t *testing.T, env *harness.Env, config string, withOperator bool) dryRun {
	t.Helper()

	kubeconfig, err := env.KubeServer.LimitedKubeconfig(t.Context(), kubeserver.Permissions{Namespace: env.Namespace, Rules: readOnly})
	require.NoError(t, err)

	writes, reader := env.Writes(), env.StateAs(env.NewKey(sandbox.RoleReader, 0))

	instance := env.Embed(config, func(options *controllers.Options) {
		options.DryRun, options.State, options.Kubernetes = true, reader, env.RESTConfig(env.KubeProxy.Kubeconfig(kubeconfig))

		if withOperator {
			options.OperatorState = reader
		}
	})

	return dryRun{instance: instance, t: t, env: env, writes: writes}
}

// lines returns what it would do so far.
func (d dryRun) lines() []dryLine {
	var lines []dryLine

	for text := range strings.Lines(d.instance.Logs()) {
		var line dryLine

		if json.Unmarshal([]byte(text), &line) == nil && strings.HasPrefix(line.Msg, "would ") {
			lines = append(lines, line)
		}
	}

	return lines
}

// would waits until the last word on an object is one of the verbs, and has all the texts.
func (d dryRun) would(verbs, kind, id string, texts ...string) dryLine {
	d.t.Helper()

	var last dryLine

	d.env.Wait(fmt.Sprintf("would %s %s %s %v", verbs, kind, id, texts), func() error {
		for _, line := range d.lines() {
			if line.Type == kind && line.ID == id {
				last = line
			}
		}

		if last.Msg == "" || !strings.Contains(verbs, strings.TrimPrefix(last.Msg, "would ")) ||
			slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(fmt.Sprint(last), text) }) {
			return fmt.Errorf("the last is %v", last)
		}

		return nil
	})

	return last
}

// finish requires that it has tried no write, and has said nothing twice.
func (d dryRun) finish() {
	d.t.Helper()

	assert.Equal(d.t, d.writes, d.env.Settle(), "%v %v", d.env.OmniWrites(), d.env.KubeProxy.Writes())
	d.instance.Stop()
	assert.NotContains(d.t, d.instance.Logs(), `"level":"error"`)

	last := map[string]string{}

	for _, line := range d.lines() {
		assert.NotEqual(d.t, last[line.Type+line.ID], fmt.Sprint(line))

		last[line.Type+line.ID] = fmt.Sprint(line)
	}
}

func TestDryRunWritesNothingAndSaysWhatRunDoes(t *testing.T) {
	t.Parallel()

	for name, withOperator := range map[string]bool{"provider": false, "operator": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()

			env := harness.New(t)
			cluster, set := cleanupCluster(t, env, "prod")
			id := env.RequestMachines(set, 1)[0]
			service, patchID, uuid := resources.ServiceName(id), env.Provider.PatchID(id), sandbox.MachineUUID(id)

			var edits []func(*controllers.Options)

			if withOperator {
				edits = append(edits, env.WithOperatorKey)
			}

			// A new machine.
			dry := startDryRun(t, env, tenPorts, withOperator)
			dry.would("create update", "AllocatedEndpoint", "udp-52000")
			dry.would("create", "Service", service)

			var clusterPatch dryLine

			if withOperator {
				clusterPatch = dry.would("create", "ConfigPatch", resources.ClusterPatchID(cluster), "enabled: true")
				dry.would("create update", "MachineLabels", uuid, "203.0.113.10:52000")
			}

			env.WaitTrue("the machine's last patch", func() bool {
				return strings.Contains(dry.would("create update", "ConfigPatchRequest", patchID, "203.0.113.10:52000").Patch, "enabled") != withOperator
			})
			dry.finish()
			assert.Empty(t, cleanupLeft(t, env))

			env.Rejoin(id)

			instance := env.Embed(tenPorts, edits...)
			want := dry.would("create update", "ConfigPatchRequest", patchID).Patch

			// A Service that was never created has no cluster IP.
			want += fmt.Sprintf("  - %s:52000\n", env.WaitService(id).Spec.ClusterIP)

			env.WaitPatch(id, func(text string) bool { return text == want })

			if withOperator {
				text, err := harness.PatchText(harness.WaitResource(env.Omni, omni.NewConfigPatch(resources.ClusterPatchID(cluster))))
				require.NoError(t, err)
				assert.Equal(t, clusterPatch.Patch, text)
				harness.WaitResource(env.Omni, omni.NewMachineLabels(uuid))
			}

			env.Settle()
			instance.Stop()

			// A machine that has drifted.
			env.SetIngress(id, "203.0.113.99")
			env.EditService(service, func(service *corev1.Service) { service.Spec.Ports[0].Port = 1234 })

			dry = startDryRun(t, env, tenPorts, withOperator)
			dry.would("patch", "Service", service, `"port":52000`)
			dry.would("update", "ConfigPatchRequest", patchID, "203.0.113.99:52000")

			if withOperator {
				dry.would("update", "MachineLabels", uuid, "203.0.113.99:52000")
			}

			dry.finish()
			assert.NotContains(t, dry.instance.Logs(), "would create")

			// A machine that is deleted.
			env.DeleteOneMachine(set)

			before := cleanupLeft(t, env)

			dry = startDryRun(t, env, tenPorts, withOperator)
			dry.would("delete", "Service", service)
			dry.would("delete", "AllocatedEndpoint", "udp-52000")
			dry.would("delete", "KubeSpanExposure", id)

			if withOperator {
				dry.would("delete", "MachineLabels", uuid)
			}

			dry.finish()
			assert.NotContains(t, dry.instance.Logs(), patchID, "the provider has removed it")
			assert.Equal(t, before, cleanupLeft(t, env))
		})
	}
}

func TestDryRunFollowsMachinesAndAPIServerEndpoints(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	reader := env.WriteFile("reader.key", env.NewKey(sandbox.RoleReader, 0).Encoded)
	process := env.Run(planAPIServer, "--dry-run", keysFileFlag, reader, "--id", string(env.Provider), checkKubeconfig(t, env, readOnly, nil))
	dry := dryRun{instance: process, t: t, env: env}

	var patches []string

	for _, id := range env.RequestMachines("prod-control-planes", 2) {
		patches = append(patches, dry.would("create", "ConfigPatchRequest", env.Provider.PatchID(id)).Patch)
		dry.would("create", "ConfigPatchRequest", env.Provider.APIServerPatchID(id), "api.example.net")
	}

	assert.NotEqual(t, patches[0], patches[1], "each would get a port of its own")
	dry.would("create", "Service", resources.APIServerServiceName("prod-control-planes"))

	dry.would("delete", "ConfigPatchRequest", env.Provider.PatchID(env.DeleteOneMachine("prod-control-planes")))
	process.Stop()
	assert.Zero(t, env.Writes())
	assert.NotContains(t, process.Logs(), `"level":"error"`)
}
