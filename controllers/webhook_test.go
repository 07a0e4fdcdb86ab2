// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers_test

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestAWebhookThatFightsBackGetsFewWritesAndAReason(t *testing.T) {
	t.Parallel()

	const config = `
pools:
  public: {ports: 52000-52009, address: 203.0.113.10, sourceRanges: [192.0.2.0/24]}
expose:
  - {machineSet: prod-control-planes, apiServer: {address: 203.0.113.11, sourceRanges: [192.0.2.0/24]}}
`

	env := apiEnv{harness.New(t), t}
	relent := forceSourceRanges(t, env.Env)

	env.Embed(config)

	id := env.RequestMachines(apiSet, 1)[0]

	assert.Contains(t, env.WaitReason(id, resources.ReasonBackingOff).Message, "loadBalancerSourceRanges")
	assert.Contains(t, env.waitReason(resources.ReasonBackingOff).Message, "loadBalancerSourceRanges")
	env.WaitEndpoints(id, "203.0.113.10:52000")

	for _, name := range []string{resources.ServiceName(id), apiService} {
		writes := 0

		for _, call := range env.KubeProxy.Writes() {
			if strings.HasSuffix(call.Path, "/services/"+name) {
				writes++
			}
		}

		// Ten quick ones, and one more for each doubling of the time that a slow machine takes to get here.
		assert.LessOrEqual(t, writes, 20, name)
	}

	relent()

	restored := func(service *corev1.Service) bool { return service.Spec.LoadBalancerSourceRanges[0] == "192.0.2.0/24" }

	env.WaitService(id, restored)
	env.waitService(restored)
}

func TestAServiceThatKeepsBeingDeletedGetsFewWritesAndAReason(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	env.Embed(poolWith("ports: 52000-52009, address: 203.0.113.10"))

	id, deleted := env.RequestMachines("set", 1)[0], 0

	env.WaitTrue("the writes to back off", func() bool {
		if env.Kube.CoreV1().Services(env.Namespace).Delete(t.Context(), resources.ServiceName(id), metav1.DeleteOptions{}) == nil {
			deleted++
		}

		require.LessOrEqual(t, deleted, 20, "it is restored with no BackingOff")

		return harness.HasReason(resources.ReasonBackingOff)(env.WaitExposure(id).TypedSpec())
	})

	env.WaitService(id, func(service *corev1.Service) bool { return service.Spec.Ports[0].Port == 52000 })
	env.WaitEndpoints(id, "203.0.113.10:52000")
}

// forceSourceRanges has a mutating webhook overwrite that field of each Service in the namespace, and stamp the time on it.
func forceSourceRanges(t *testing.T, env *harness.Env) (relent func()) {
	t.Helper()

	var relented atomic.Bool

	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview

		if !assert.NoError(t, json.NewDecoder(r.Body).Decode(&review)) {
			return
		}

		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}

		if !relented.Load() {
			review.Response.PatchType = new(admissionv1.PatchTypeJSONPatch)
			review.Response.Patch = fmt.Appendf(nil, `[
				{"op": "add", "path": "/spec/loadBalancerSourceRanges", "value": ["198.51.100.0/24"]},
				{"op": "add", "path": "/metadata/annotations/stamp", "value": %q}
			]`, time.Now().Format(time.RFC3339Nano))
		}

		assert.NoError(t, json.NewEncoder(w).Encode(review))
	}))
	t.Cleanup(server.Close)

	webhooks := env.Kube.AdmissionregistrationV1().MutatingWebhookConfigurations()

	_, err := webhooks.Create(t.Context(), &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: env.Namespace},
		Webhooks: []registrationv1.MutatingWebhook{{
			Name: "force.example.com",
			ClientConfig: registrationv1.WebhookClientConfig{
				URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: env.Namespace}},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create, registrationv1.Update},
				Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"services"}},
			}},
			SideEffects:             new(registrationv1.SideEffectClassNone),
			AdmissionReviewVersions: []string{"v1"},
		}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, webhooks.Delete(context.Background(), env.Namespace, metav1.DeleteOptions{}))
	})

	env.WaitTrue("the webhook to take effect", func() bool {
		service, err := env.Kube.CoreV1().Services(env.Namespace).Create(t.Context(), &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: "trial", Annotations: map[string]string{"stamp": ""}},
			Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 1}}},
		}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})

		return err == nil && len(service.Spec.LoadBalancerSourceRanges) > 0
	})

	return func() { relented.Store(true) }
}
