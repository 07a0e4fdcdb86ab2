// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/protobuf"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

var recordFixture = flag.Bool("record-fixture", false, "record the upgrade fixtures that do not exist yet")

const (
	fixtureFolder    = "testdata/stored"
	fixtureNamespace = "vms"
)

// storedState is all that a release left in Omni and Kubernetes. A fixture is never recorded again: a later release must cope with it as it is.
type storedState struct {
	Config   string                      `json:"config"`
	Omni     []json.RawMessage           `json:"omni"`
	Services []corev1.Service            `json:"services"`
	Slices   []discoveryv1.EndpointSlice `json:"endpointSlices,omitempty"`
	Operator bool                        `json:"operatorKey,omitempty"`
}

func (s storedState) run(env *harness.Env) *harness.Embedded {
	if s.Operator {
		return env.Embed(s.Config, env.WithOperatorKey)
	}

	return env.Embed(s.Config)
}

// newFixtureEnv needs a cluster that is not shared, as a fixture names its namespace and its node ports. It leaves the namespace empty.
func newFixtureEnv(t *testing.T, server *kubeserver.Server, options sandbox.Options) *harness.Env {
	t.Helper()

	env := harness.NewStandIn(t, harness.WithKube(server), harness.WithStandInOptions(options))
	env.Namespace = fixtureNamespace

	t.Cleanup(func() {
		ctx := context.Background()

		assert.NoError(t, env.Kube.CoreV1().RESTClient().Delete().Namespace(env.Namespace).Resource("services").Do(ctx).Error())
		assert.NoError(t, env.Kube.DiscoveryV1().EndpointSlices(env.Namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	})

	return env
}

func TestWhatAReleaseStoredOpensWithNoWrite(t *testing.T) {
	t.Parallel()

	server, err := kubeserver.Start(t.Context(), kubeserver.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Stop()) })

	_, err = server.Client().CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fixtureNamespace}}, metav1.CreateOptions{})
	require.NoError(t, err)

	for name, scenario := range storedScenarios {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(fixtureFolder, name+".json")

			if _, err := os.Stat(path); os.IsNotExist(err) && *recordFixture {
				t.Run("recording", func(t *testing.T) { record(t, server, path, scenario) })
			}

			data, err := os.ReadFile(path)
			require.NoError(t, err)

			var stored storedState

			require.NoError(t, json.Unmarshal(data, &stored))

			env := newFixtureEnv(t, server, sandbox.Options{NoControllers: true})
			machines := restore(t, env, stored)
			require.NotEmpty(t, machines)

			if instance := stored.run(env); stored.Operator {
				waitOperatorControllers(t, env, instance)
			}

			env.Settle()
			harness.WaitResource(env.Omni, resources.NewControllerStatus(env.Provider), func(status *resources.ControllerStatus) bool { return !status.TypedSpec().Stopped })
			assert.Empty(t, env.OmniWrites())
			assert.Empty(t, env.KubeProxy.Writes())

			// Removing it all shows that the owners' names still hold.
			for _, id := range machines {
				request := harness.WaitResource(env.Omni, infra.NewMachineRequest(id)).Metadata()
				require.NoError(t, env.State.Destroy(t.Context(), request, state.WithDestroyOwner(request.Owner())))
			}

			env.WaitTrue("all to be released", func() bool {
				patches, err := env.State.List(t.Context(), infra.NewConfigPatchRequest("").Metadata())
				ours := slices.ContainsFunc(env.Services(), func(service corev1.Service) bool { return service.Labels[resources.LabelOwner] != "" })

				moves := cleanupList(t, env, resources.NewMove(env.Provider, ""))

				return err == nil && !ours && len(patches.Items)+len(env.Exposures())+len(env.Claims())+len(moves) == 0
			})
		})
	}
}

func restore(t *testing.T, env *harness.Env, stored storedState) (machines []string) {
	t.Helper()

	for _, data := range stored.Omni {
		var wire v1alpha1.Resource

		require.NoError(t, protojson.Unmarshal(data, &wire))

		var (
			res resource.Resource
			err error
		)

		res, err = protobuf.Unmarshal(&wire)
		require.NoError(t, err)

		if res.Metadata().Type() == resources.NewControllerStatus(env.Provider).Metadata().Type() {
			res = onThisHost(t, env, res)
		}

		// No controller of Omni's runs to take its finalizers off.
		res.Metadata().Finalizers().Set(nil)
		res.Metadata().SetVersion(resource.VersionUndefined)
		require.NoError(t, env.State.Create(t.Context(), res, state.WithCreateOwner(res.Metadata().Owner())))

		if res.Metadata().Type() == infra.MachineRequestType {
			machines = append(machines, res.Metadata().ID())
		}
	}

	uids := map[string]types.UID{}

	for _, service := range stored.Services {
		created, err := env.Kube.CoreV1().Services(env.Namespace).Create(t.Context(), &service, metav1.CreateOptions{})
		require.NoError(t, err)

		uids[service.Name] = env.EditServiceStatus(created.Name, func(current *corev1.Service) { current.Status = service.Status }).UID
	}

	for _, slice := range stored.Slices {
		slice.OwnerReferences[0].UID = uids[slice.OwnerReferences[0].Name]

		_, err := env.Kube.DiscoveryV1().EndpointSlices(env.Namespace).Create(t.Context(), &slice, metav1.CreateOptions{})
		require.NoError(t, err)
	}

	return machines
}

// onThisHost has a ControllerStatus name the test's cluster in place of that of the recording.
func onThisHost(t *testing.T, env *harness.Env, encoded resource.Resource) resource.Resource {
	t.Helper()

	level, err := env.Kube.FlowcontrolV1().PriorityLevelConfigurations().Get(t.Context(), "exempt", metav1.GetOptions{})
	require.NoError(t, err)

	decoded, err := protobuf.UnmarshalResource(encoded.(*protobuf.Resource)) //nolint:errcheck,forcetypeassert // it has just been unmarshalled
	require.NoError(t, err)

	status, ok := decoded.(*resources.ControllerStatus)
	require.True(t, ok)

	status.TypedSpec().Host = string(level.UID)

	return status
}

func record(t *testing.T, server *kubeserver.Server, path string, scenario storedScenario) {
	t.Helper()

	var (
		env     = newFixtureEnv(t, server, sandbox.Options{})
		stored  = storedState{Config: scenario.config, Operator: scenario.operator}
		written = map[string]resource.Resource{}
		mu      sync.Mutex
	)

	env.StandIn.Observe(func(change sandbox.Change) {
		mu.Lock()
		defer mu.Unlock()

		if change.New == nil {
			delete(written, resource.String(change.Old))
		} else if !strings.HasPrefix(change.New.Metadata().Type(), "InfraProvider") {
			written[resource.String(change.New)] = change.New
		}
	})

	instance := storedState{Config: cmp.Or(scenario.first, scenario.config), Operator: scenario.operator}.run(env)
	scenario.play(t, env)

	if scenario.first != "" {
		instance.Reload(scenario.config)
		scenario.await(env)
	}

	env.Settle()
	instance.Stop()

	mu.Lock()
	defer mu.Unlock()

	for _, key := range slices.Sorted(maps.Keys(written)) {
		res, err := protobuf.FromResource(written[key])
		require.NoError(t, err)

		wire, err := res.Marshal()
		require.NoError(t, err)

		data, err := protojson.Marshal(wire)
		require.NoError(t, err)

		stored.Omni = append(stored.Omni, data)
	}

	for _, service := range env.Services() {
		service.ResourceVersion, service.UID, service.ManagedFields = "", "", nil
		stored.Services = append(stored.Services, service)
	}

	endpointSlices, err := env.Kube.DiscoveryV1().EndpointSlices(env.Namespace).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)

	for _, slice := range endpointSlices.Items {
		slice.ResourceVersion, slice.UID, slice.ManagedFields = "", "", nil
		stored.Slices = append(stored.Slices, slice)
	}

	data, err := json.MarshalIndent(stored, "", " ")
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll(fixtureFolder, 0o755))
	require.NoError(t, os.WriteFile(path, append(data, '\n'), 0o644))
}

// waitOperatorControllers waits for what Settle does not pass over.
func waitOperatorControllers(t *testing.T, env *harness.Env, instance *harness.Embedded) {
	t.Helper()

	for _, cluster := range cleanupList(t, env, omni.NewCluster("")) {
		instance.WaitReconciled(kubespan.NewClusterSummary(cluster.Metadata().ID()).Metadata())
	}

	for _, labels := range cleanupList(t, env, omni.NewMachineLabels("")) {
		instance.WaitReconciled(labels.Metadata())
	}
}
