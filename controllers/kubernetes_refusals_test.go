// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/controllers"
	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestAllAreServedWithoutTheRightToListEvents(t *testing.T) {
	t.Parallel()

	env := apiEnv{harness.New(t), t}
	rules, _ := harness.Rules(kube.FeatureWatch, kube.FeatureServices, kube.FeatureSlices)
	rules = slices.DeleteFunc(rules, func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.Resources, "events") })

	kubeconfig, err := env.KubeServer.LimitedKubeconfig(t.Context(), kubeserver.Permissions{Namespace: env.Namespace, Rules: rules})
	require.NoError(t, err)

	instance := env.Embed(`
pools:
  public: {ports: 52000-52009, address: 203.0.113.10}
  router: {type: Static, ports: 53000-53009, address: 198.51.100.7}
expose:
  - {machineSet: prod-control-planes, pool: public, apiServer: {address: 203.0.113.11, sourceRanges: [192.0.2.0/24]}}
  - {machineSet: static, pool: router}
`, func(options *controllers.Options) { options.Kubernetes = env.RESTConfig(kubeconfig) })

	id := env.RequestMachines(apiSet, 1)[0]

	env.WaitEndpoints(id, "203.0.113.10:52000")
	env.waitNames(id, "203.0.113.11")
	env.WaitEndpoints(env.RequestMachines("static", 1)[0], "198.51.100.7:53000")
	instance.WaitReady()
}

func TestARefusalGivesAMachineAndAnAPIServerTheSameReason(t *testing.T) {
	t.Parallel()

	for code, reason := range map[int]resources.Reason{
		http.StatusUnauthorized:    resources.ReasonKubernetesUnavailable,
		http.StatusTooManyRequests: resources.ReasonKubernetesUnavailable,
		http.StatusForbidden:       resources.ReasonServiceRejected,
	} {
		t.Run(http.StatusText(code), func(t *testing.T) {
			t.Parallel()

			var healed atomic.Bool

			refuseServices := func(upstream http.RoundTripper) http.RoundTripper {
				return roundTripper(func(r *http.Request) (*http.Response, error) {
					if !createsService(r) || healed.Load() {
						return upstream.RoundTrip(r)
					}

					answer := httptest.NewRecorder()
					answer.Header().Set("Content-Type", "application/json")
					answer.WriteHeader(code)

					_, err := fmt.Fprintf(answer, `{"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": %d, "message": "refused"}`, code)

					return answer.Result(), err
				})
			}

			env := apiEnv{harness.New(t), t}
			env.Embed(apiDeclaredConfig, func(options *controllers.Options) { options.Kubernetes.Wrap(refuseServices) })

			id := env.RequestMachines(apiSet, 1)[0]
			assert.Equal(t, env.WaitReason(id, reason), env.waitReason(reason))

			healed.Store(true)
			env.WaitEndpoints(id)
			env.waitService()
		})
	}
}

func TestAForeignEndpointSliceIsLeftAlone(t *testing.T) {
	t.Parallel()

	t.Run("of a machine", func(t *testing.T) {
		t.Parallel()

		env := harness.New(t)
		env.Embed(tenPorts + "backend: {addresses: 192.0.2.1}")

		id := env.RequestMachines("set", 1)[0]
		untouched := takeOverSlice(t, env, resources.ServiceName(id))

		assert.Contains(t, env.WaitReason(id, resources.ReasonServiceNameTaken).Message, "EndpointSlice")
		untouched()
	})

	t.Run("of an API server", func(t *testing.T) {
		t.Parallel()

		env := apiEnv{harness.New(t), t}
		env.Embed(apiConfig)
		env.RequestMachines(apiSet, 1)

		untouched := takeOverSlice(t, env.Env, apiService)

		assert.Contains(t, env.waitReason(resources.ReasonServiceNameTaken).Message, "EndpointSlice")
		untouched()
	})
}

// takeOverSlice waits for a Service's EndpointSlice, and makes it somebody else's.
func takeOverSlice(t *testing.T, env *harness.Env, service string) (untouched func()) {
	t.Helper()

	client := env.Kube.DiscoveryV1().EndpointSlices(env.Namespace)

	var theirs *discoveryv1.EndpointSlice

	env.WaitTrue("the EndpointSlice", func() bool {
		list, err := client.List(t.Context(), metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service})
		if err != nil || len(list.Items) == 0 {
			return false
		}

		theirs = &list.Items[0]
		theirs.Labels = map[string]string{discoveryv1.LabelServiceName: service, discoveryv1.LabelManagedBy: "example.com"}
		theirs.OwnerReferences, theirs.Ports = nil, nil
		theirs, err = client.Update(t.Context(), theirs, metav1.UpdateOptions{})

		return err == nil
	})

	return func() {
		env.Settle()

		now, err := client.Get(t.Context(), theirs.Name, metav1.GetOptions{})
		require.NoError(t, err)
		assert.Equal(t, theirs, now)
	}
}
