// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	apiSet     = "prod-control-planes"
	apiService = "apiserver-" + apiSet

	// canary is a second set, whose changes show that the controller is at work.
	canary     = "canary-control-planes"
	canaryRule = "  - {machineSet: " + canary + ", apiServer: {sourceRanges: [192.0.2.0/24]}}\n"

	noAPIServerConfig = `
pools:
  public: {ports: 52000-52009, loadBalancer: metallb, address: 203.0.113.10, share: pool}
expose:
  - machineSet: prod-control-planes
`
	// With these two the controller probes the set's backends, so only a test in a network namespace of its own may give the set any.
	apiConfig         = noAPIServerConfig + "    apiServer: {sourceRanges: [192.0.2.0/24]}\n" + canaryRule
	apiDeclaredConfig = noAPIServerConfig + "    apiServer: {address: 203.0.113.11, advertise: [API.example.net], sourceRanges: [192.0.2.0/24]}\n"
)

// apiEnv is an Env with helpers for the API server endpoint of apiSet.
type apiEnv struct {
	*harness.Env

	t *testing.T
}

func (env apiEnv) like() *resources.APIServerEndpoint {
	return resources.NewAPIServerEndpoint(env.Provider, apiSet)
}

func (env apiEnv) wait(condition func(*resources.APIServerEndpointSpec) bool) *resources.APIServerEndpointSpec {
	env.t.Helper()

	return harness.WaitResource(env.Omni, env.like(), func(res *resources.APIServerEndpoint) bool { return condition(res.TypedSpec()) }).TypedSpec()
}

func (env apiEnv) waitReason(reason resources.Reason) resources.Condition {
	env.t.Helper()

	var found resources.Condition

	env.wait(func(spec *resources.APIServerEndpointSpec) bool {
		for _, found = range slices.Concat(spec.Problems, spec.Warnings) {
			if found.Reason == reason {
				return true
			}
		}

		return false
	})

	return found
}

// service returns nil if there is none.
func (env apiEnv) service() *corev1.Service {
	env.t.Helper()

	service, err := env.Kube.CoreV1().Services(env.Namespace).Get(env.t.Context(), apiService, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}

	require.NoError(env.t, err)

	return service
}

func (env apiEnv) waitService(conditions ...func(*corev1.Service) bool) *corev1.Service {
	env.t.Helper()

	var service *corev1.Service

	env.WaitTrue("the set's Service", func() bool {
		service = env.service()

		return service != nil && !slices.ContainsFunc(conditions, func(condition func(*corev1.Service) bool) bool { return !condition(service) })
	})

	return service
}

func (env apiEnv) assign(hosts ...string) {
	env.t.Helper()
	env.waitService()
	env.SetServiceIngress(apiService, hosts...)
}

func (env apiEnv) deleteService() {
	env.t.Helper()
	env.DeleteService(apiService)
}

func (env apiEnv) patch(machine string) *omni.ConfigPatch {
	return omni.NewConfigPatch(env.Provider.APIServerPatchID(machine))
}

func (env apiEnv) waitNames(machine string, names ...string) {
	env.t.Helper()

	harness.WaitResource(env.Omni, env.patch(machine), func(patch *omni.ConfigPatch) bool {
		text, err := harness.PatchText(patch)

		return err == nil && slices.Equal(talosconfig.DecodeCertSANs([]byte(text)), names)
	})
}

func (env apiEnv) has(res resource.Resource) bool {
	env.t.Helper()

	_, err := env.State.Get(env.t.Context(), res.Metadata())
	if !state.IsNotFoundError(err) {
		require.NoError(env.t, err)
	}

	return err == nil
}

// writes returns the controller's writes so far, once it has come to rest. Events, which follow the status that a test waits for, are left out.
func (env apiEnv) writes() []string {
	env.t.Helper()
	env.Settle()

	var writes []string

	for _, call := range env.OmniWrites() {
		writes = append(writes, fmt.Sprint(call))
	}

	for _, call := range slices.DeleteFunc(env.KubeProxy.Writes(), harness.KubeCall.IsEvent) {
		writes = append(writes, call.String())
	}

	return writes
}

// restartQuietly restarts the controllers, and requires that they write nothing for the set up to a sign that they have been over it.
func (env apiEnv) restartQuietly(instance *harness.Embedded, config string, sign func()) *harness.Embedded {
	env.t.Helper()

	waitCanary := func(address string) {
		env.SetServiceIngress(resources.APIServerServiceName(canary), address)
		harness.WaitResource(env.Omni, resources.NewAPIServerEndpoint(env.Provider, canary), func(res *resources.APIServerEndpoint) bool {
			return slices.Equal(res.TypedSpec().Hosts, []string{address})
		})
	}
	others := func(write string) bool { return strings.Contains(write, canary) }

	env.RequestMachines(canary, 1)
	waitCanary("203.0.113.98")

	before := slices.DeleteFunc(env.writes(), others)

	instance.Stop()
	instance = env.Embed(config)

	// The controller passes over no set before it has listed the Services.
	waitCanary("203.0.113.99")
	sign()

	assert.Equal(env.t, before, slices.DeleteFunc(env.writes(), others))

	return instance
}
