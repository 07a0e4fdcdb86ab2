// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/siderolabs/gen/xslices"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
)

// chartRelease names the release, its namespace and its Deployment. The VMs are in another namespace.
const chartRelease = "omni-kubespan"

func TestChartInstallsAndRuns(t *testing.T) {
	t.Parallel()

	// Without this flag a privileged pod would be refused whatever the namespace's level.
	env := harness.NewStandIn(t, harness.WithOwnKube(kubeserver.Options{APIServerArgs: []string{"--allow-privileged=true"}}))
	kubelet := &chartKubelet{t: t, env: env, root: t.TempDir()}

	_, err := env.Kube.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: chartRelease, Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}}, metav1.CreateOptions{})
	require.NoError(t, err)

	secrets := env.Kube.CoreV1().Secrets(chartRelease)
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "provider"},
		StringData: map[string]string{"OMNI_SERVICE_ACCOUNT_KEY": env.ProviderKey.Encoded, "operator": env.OperatorKey.Encoded},
	}

	_, err = secrets.Create(t.Context(), secret, metav1.CreateOptions{})
	require.NoError(t, err)

	values := fmt.Sprintf(`
omni: {endpoint: %q, operatorKey: {secretName: provider, key: operator}}
vmNamespace: %s
config:
  pools:
    public: {ports: 52000-52009, loadBalancer: metallb, address: 203.0.113.10, share: pool}
    nodes: {type: NodePort, ports: 30100-30109}
  expose: [{machineSet: prod-control-planes, pool: public}, {machineSet: edge, pool: nodes}]
`, env.Endpoint, env.Namespace)

	deployment := installChart(t, env, values)
	require.EqualValues(t, 2, *deployment.Spec.Replicas)
	checkChartPodSecurity(t, env, deployment.Spec.Template)

	pod := deployment.Spec.Template.Spec
	kubelet.mountVolumes(pod)
	kubelet.mountToken(pod)

	leader := kubelet.start(pod)
	leader.wait(map[string]float64{"leader": 1})

	standby := kubelet.start(pod)
	standby.wait(map[string]float64{"leader": 0})

	env.AddNode("192.0.2.21", "198.51.100.21")
	env.WaitEndpoints(env.RequestMachines("prod-control-planes", 1)[0], "203.0.113.10:52000")
	env.WaitEndpoints(env.RequestMachines("edge", 1)[0], "198.51.100.21:30100")

	renewed := env.NewKey(sandbox.RoleInfraProvider, 1000*time.Hour)
	secret.StringData["OMNI_SERVICE_ACCOUNT_KEY"] = renewed.Encoded

	_, err = secrets.Update(t.Context(), secret, metav1.UpdateOptions{})
	require.NoError(t, err)

	kubelet.mountVolumes(pod)
	leader.WaitLog("key reloaded")
	standby.WaitLog("key reloaded")

	leader.Stop()
	env.WaitReleased(env.DeleteOneMachine("edge"))
	assert.True(t, slices.ContainsFunc(env.OmniWrites(), func(call sandbox.Call) bool { return call.By(renewed) }), "the standby took over with the new key")
	standby.Stop()

	assert.NotContains(t, leader.Logs()+standby.Logs(), "forbidden")

	assert.Equal(t, deployment.Generation, installChart(t, env, values).Generation, "the same values restart nothing")
	assert.Equal(t, appsv1.RecreateDeploymentStrategyType, installChart(t, env, values, "{replicaCount: 1, leaderElect: false}").Spec.Strategy.Type)

	_, err = runHelm(t, []string{"uninstall", chartRelease, "--namespace", chartRelease, "--kubeconfig", env.KubeServer.Kubeconfig()})
	require.NoError(t, err)

	roles, err := env.Kube.RbacV1().Roles(env.Namespace).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	assert.Empty(t, roles.Items)
	assert.Len(t, env.Services(), 1, "endpoints outlive the release")
}

func TestChartReloadsAndKeepsPermissions(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t, harness.WithOwnKube(kubeserver.Options{}))
	kubelet := &chartKubelet{t: t, env: env, root: t.TempDir()}

	_, err := env.Kube.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: chartRelease}}, metav1.CreateOptions{})
	require.NoError(t, err)

	_, err = env.Kube.CoreV1().Secrets(chartRelease).Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "provider"}, StringData: map[string]string{"OMNI_SERVICE_ACCOUNT_KEY": env.ProviderKey.Encoded},
	}, metav1.CreateOptions{})
	require.NoError(t, err)

	// Without a Lease, the token too is there only for the pools.
	values := fmt.Sprintf("{omni: {endpoint: %q}, vmNamespace: %s, replicaCount: 1, leaderElect: false}", env.Endpoint, env.Namespace)

	const (
		static = "config: {pools: {router: {type: Static, ports: 1000-1009, advertise: 203.0.113.1}}}"
		all    = `config:
  pools: {public: {}, nodes: {type: NodePort, ports: 30100-30109}}
  expose: [{machineSet: edge, pool: nodes}, {machineSet: a-control-planes, pool: public, apiServer: {sourceRanges: [192.0.2.0/24]}}]`
	)

	deployment := installChart(t, env, values)
	checkChartGrants(t, env, kube.FeatureWatch, kube.FeatureServices)

	pod := deployment.Spec.Template.Spec
	kubelet.mountVolumes(pod)
	kubelet.mountToken(pod)

	running := kubelet.start(pod)

	upgrade := func(config string) string {
		assert.Equal(t, deployment.Generation, installChart(t, env, values, config).Generation, "no pod is replaced")
		checkChartGrants(t, env, kube.FeatureWatch, kube.FeatureServices, kube.FeatureSlices, kube.FeatureNodes)

		return running.WaitReload(func() { kubelet.mountVolumes(pod) })
	}

	assert.Contains(t, upgrade(all), "config reloaded")

	edge := env.RequestMachines("edge", 2)

	env.AddNode("192.0.2.21", "198.51.100.21")
	env.WaitEndpoints(edge[0])
	env.WaitEndpoints(edge[1])

	assert.Contains(t, upgrade("config: {expose: [{machineSet: a, pool: missing}]}"), "config not reloaded")
	running.wait(map[string]float64{metricsReloaded: 0, "ready": 1})

	assert.Contains(t, upgrade(static), "config reloaded")
	env.WaitReleased(env.DeleteOneMachine("edge"))
	running.Stop()

	restarted := kubelet.start(pod)

	env.WaitReleased(env.DeleteOneMachine("edge"))
	assert.NotContains(t, running.Logs()+restarted.Logs(), "forbidden")
	restarted.Stop()

	assert.False(t, *installChart(t, env, values, static, "rbac: {keep: []}").Spec.Template.Spec.AutomountServiceAccountToken)
	checkChartGrants(t, env)

	// As an earlier chart left it.
	installChart(t, env, values, all)

	_, err = env.Kube.CoreV1().ConfigMaps(chartRelease).Patch(t.Context(), chartRelease, types.MergePatchType,
		[]byte(`{"metadata": {"annotations": {"omni-kubespan.dev/granted": null}}}`), metav1.PatchOptions{})
	require.NoError(t, err)

	installChart(t, env, values, static)
	checkChartGrants(t, env, kube.FeatureWatch, kube.FeatureServices, kube.FeatureSlices, kube.FeatureNodes)

	installChart(t, env, values, static, "rbac: {keep: [nodes]}")
	checkChartGrants(t, env, kube.FeatureWatch, kube.FeatureNodes)
}

// checkChartGrants requires that the installed roles have the features' rules, and no others.
func checkChartGrants(t *testing.T, env *harness.Env, features ...kube.Feature) {
	t.Helper()

	ours := metav1.ListOptions{LabelSelector: "app.kubernetes.io/instance=" + chartRelease}

	roles, err := env.Kube.RbacV1().Roles(env.Namespace).List(t.Context(), ours)
	require.NoError(t, err)

	clusterRoles, err := env.Kube.RbacV1().ClusterRoles().List(t.Context(), ours)
	require.NoError(t, err)

	role, clusterRole := harness.Rules(features...)

	assert.ElementsMatch(t, role, xslices.FlatMap(roles.Items, func(r rbacv1.Role) []rbacv1.PolicyRule { return r.Rules }))
	assert.ElementsMatch(t, clusterRole, xslices.FlatMap(clusterRoles.Items, func(r rbacv1.ClusterRole) []rbacv1.PolicyRule { return r.Rules }))
}

func installChart(t *testing.T, env *harness.Env, values ...string) *appsv1.Deployment {
	t.Helper()

	_, err := runHelm(t, []string{"upgrade", "--install", chartRelease, chartDir, "--namespace", chartRelease, "--kubeconfig", env.KubeServer.Kubeconfig()}, values...)
	require.NoError(t, err)

	deployment, err := env.Kube.AppsV1().Deployments(chartRelease).Get(t.Context(), chartRelease, metav1.GetOptions{})
	require.NoError(t, err)

	return deployment
}

// checkChartPodSecurity creates pods, as the level is enforced on them and not on a Deployment.
func checkChartPodSecurity(t *testing.T, env *harness.Env, template corev1.PodTemplateSpec) {
	t.Helper()

	pods := env.Kube.CoreV1().Pods(chartRelease)
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.GenerateName = "replica-"

	_, err := pods.Create(t.Context(), pod, metav1.CreateOptions{})
	require.NoError(t, err)
	assert.True(t, *pod.Spec.Containers[0].SecurityContext.ReadOnlyRootFilesystem)

	privileged := pod.DeepCopy()
	privileged.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{Privileged: new(true)}

	_, err = pods.Create(t.Context(), privileged, metav1.CreateOptions{})
	assert.ErrorContains(t, err, `violates PodSecurity "restricted:latest": privileged`)
}

// chartKubelet does for a pod what a kubelet would, with a folder for the container's root and a process for the container.
type chartKubelet struct {
	t    *testing.T
	env  *harness.Env
	root string
}

// mountVolumes writes the volumes from the cluster's Secrets and ConfigMaps, and replaces them by swapping a symbolic link.
func (k *chartKubelet) mountVolumes(pod corev1.PodSpec) {
	t := k.t

	for _, mount := range pod.Containers[0].VolumeMounts {
		require.Empty(t, mount.SubPath+mount.SubPathExpr, "such a file is never updated")

		dir := filepath.Join(k.root, mount.MountPath)
		require.NoError(t, os.MkdirAll(dir, 0o700))

		version, err := os.MkdirTemp(dir, "..")
		require.NoError(t, err)

		for name, data := range k.volumeFiles(pod.Volumes[slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]) {
			require.NoError(t, os.WriteFile(filepath.Join(version, name), []byte(data), 0o400))

			if err = os.Symlink(filepath.Join("..data", name), filepath.Join(dir, name)); !os.IsExist(err) {
				require.NoError(t, err)
			}
		}

		require.NoError(t, os.Symlink(filepath.Base(version), filepath.Join(dir, "..data_tmp")))
		require.NoError(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
	}
}

func (k *chartKubelet) volumeFiles(volume corev1.Volume) map[string]string {
	if volume.ConfigMap != nil {
		configMap, err := k.env.Kube.CoreV1().ConfigMaps(chartRelease).Get(k.t.Context(), volume.ConfigMap.Name, metav1.GetOptions{})
		require.NoError(k.t, err)

		return configMap.Data
	}

	secret, err := k.env.Kube.CoreV1().Secrets(chartRelease).Get(k.t.Context(), volume.Secret.SecretName, metav1.GetOptions{})
	require.NoError(k.t, err)

	files := map[string]string{}
	for _, item := range volume.Secret.Items {
		files[item.Path] = string(secret.Data[item.Key])
	}

	return files
}

// mountToken hands over the ServiceAccount's token by KUBECONFIG, as the path that a pod finds it at is not ours to write.
func (k *chartKubelet) mountToken(pod corev1.PodSpec) {
	t := k.t
	require.True(t, *pod.AutomountServiceAccountToken)

	kubeconfig, err := k.env.KubeServer.ServiceAccountKubeconfig(t.Context(), chartRelease, pod.ServiceAccountName)
	require.NoError(t, err)

	k.env.Environ = append(k.env.Environ, "KUBECONFIG="+kubeconfig)

	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	require.NoError(t, err)

	client, err := kubernetes.NewForConfig(config)
	require.NoError(t, err)

	k.env.WaitTrue("the roles to be in force", func() bool {
		_, err = client.CoreV1().Services(k.env.Namespace).List(t.Context(), metav1.ListOptions{})

		return err == nil
	})

	_, err = client.CoreV1().Services(chartRelease).List(t.Context(), metav1.ListOptions{})
	assert.True(t, apierrors.IsForbidden(err), "the token is good only in the VMs' namespace: %v", err)
}

// start runs the container's arguments, with paths moved under the root and the port to loopback, until its probes pass.
func (k *chartKubelet) start(pod corev1.PodSpec) *probedProcess {
	container := pod.Containers[0]
	port := container.Ports[0]
	args := slices.Clone(container.Args)

	require.Empty(k.t, container.Command, "the image's entry point is the binary")

	for i := range args {
		args[i] = strings.Replace(args[i], "=/", "="+k.root+"/", 1)
	}

	address := slices.Index(args, fmt.Sprintf("--metrics-address=:%d", port.ContainerPort))
	require.NotEqual(k.t, -1, address, args)
	args[address] = "--metrics-address=127.0.0.1:0"

	target := newProbed(k.t, k.env, k.env.Start(args...))

	for _, probe := range []*corev1.Probe{container.LivenessProbe, container.ReadinessProbe} {
		require.Equal(k.t, port.Name, probe.HTTPGet.Port.StrVal)
		target.waitStatus(probe.HTTPGet.Path, http.StatusOK)
	}

	return target
}
