// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestOrphansGoBesideARunningController(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	user := newStatusUser(t, env)
	controller := runProbed(t, env, cleanupConfig, "--leader-elect")

	for _, id := range env.RequestMachines("prod", 7) {
		env.WaitEndpoints(id)
	}

	live := cleanupLeft(t, env)

	var orphans []report.Orphan

	for i, id := range []string{"old-a", "old-b", "old-c"} {
		name := resources.ServiceName(id)
		orphans = append(orphans, report.Orphan{Service: env.Namespace + "/" + name, Provider: env.Provider, Machine: id, MachineSet: "old"})

		_, err := env.Kube.CoreV1().Services(env.Namespace).Create(t.Context(), &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
				resources.LabelOwner: string(env.Provider), resources.LabelMachineRequest: id, resources.LabelMachineSet: "old",
			}},
			Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Protocol: corev1.ProtocolUDP, Port: int32(40000 + i)}}},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
	}

	controller.WaitLog("cleanup --orphans")

	status := append(env.KubeFlags(), "--id", string(env.Provider))

	assert.Equal(t, orphans, user.report(status...).Orphans)
	assert.Empty(t, user.report(append(status, "--machine-set", "prod")...).Orphans)
	assert.Regexp(t, `(?s)/kubespan-old-c +old +none.*cleanup --orphans`, user.text(append(status, "--machine-set", "old")...))
	assert.Nil(t, user.report().Orphans)
	assert.Contains(t, env.Exec(user.args(append(status, "--watch")...)...).Stderr, "leave out the Kubernetes flags")

	listing := cleanupRun(t, env, 0, "--orphans")
	assert.Contains(t, listing, "Add --yes to make these 3 changes")
	assert.Contains(t, listing, "If the Omni endpoint or the provider ID above is the wrong one")
	assert.Contains(t, cleanupRun(t, env, 1, "--orphans", "--kubeconfig-file", ""), "no Kubernetes cluster is given")
	assert.Contains(t, cleanupRun(t, env, 1, "--orphans", "--disable-kubespan"), "leave one out")
	assert.Contains(t, cleanupRun(t, env, 0, "--orphans", "--yes", "--machine-set", "prod"), "Nothing to remove")
	assert.Contains(t, cleanupRun(t, env, 0, "--orphans", "--yes", "--api-server"), "Nothing to remove")
	assert.Contains(t, cleanupRun(t, env, 1, append(wrongOmniFlags(t, env), "--orphans", "--yes")...), "this Omni has none of our machines")
	assert.Len(t, env.Services(), 10)

	cleanupRun(t, env, 0, "--orphans", "--yes")
	assert.ElementsMatch(t, live, cleanupLeft(t, env))
	controller.waitMetric("orphaned_services", 0)
}

func TestAMachineThatIsCreatedMeanwhileIsNoOrphan(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	env.Embed(cleanupConfig)
	env.WaitEndpoints(env.RequestMachines("prod", 1)[0])

	var (
		once            sync.Once
		listing, served = make(chan struct{}), make(chan struct{})
	)

	// The command has read Omni when it first lists the Services.
	env.KubeProxy.AddHook(func(call harness.KubeCall, next func() error) error {
		if strings.HasSuffix(call.Path, "/services") && !call.IsWrite() {
			once.Do(func() {
				close(listing)
				<-served
			})
		}

		return next()
	})

	command := env.Start(cleanupArgs(env, "--orphans", "--yes")...)

	<-listing

	id := env.RequestMachines("new", 1)[0]
	uid := env.WaitService(id).UID

	close(served)
	require.Zero(t, command.Wait(), command.Logs())
	assert.Contains(t, command.Logs(), "Nothing to remove.")
	assert.Equal(t, uid, env.WaitService(id).UID)
}
