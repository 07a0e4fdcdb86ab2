// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver/process"
)

const (
	chartDir = "../deploy/helm/omni-kubespan"

	// chartRequired has the values that have no default.
	chartRequired = `
image: {repository: registry.example.com/omni-kubespan, tag: v1.2.3}
omni: {endpoint: "https://omni.example.com", providerKey: {secretName: provider}}
`
)

// runHelm runs helm with chartRequired and further values files, and with none of the developer's settings or clusters.
func runHelm(t *testing.T, args []string, values ...string) (string, error) {
	t.Helper()

	helm, err := process.Find("helm")
	require.NoError(t, err)

	home := t.TempDir()

	if len(values) > 0 {
		for i, text := range append([]string{chartRequired}, values...) {
			path := filepath.Join(home, fmt.Sprintf("values-%d.yaml", i))
			require.NoError(t, os.WriteFile(path, []byte(text), 0o600))

			args = append(args, "--values", path)
		}
	}

	var stderr bytes.Buffer

	cmd := exec.CommandContext(t.Context(), helm, args...)
	cmd.Env, cmd.Stderr = []string{"HOME=" + home}, &stderr

	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%w: %s%s", err, output, &stderr)
	}

	return string(output), nil
}

func chartTemplate(t *testing.T, values ...string) (string, error) {
	t.Helper()

	return runHelm(t, []string{"template", "r", chartDir, "--namespace", "release", "--kube-version", "1.34.0"}, values...)
}

// chartObjects is a rendered chart, by kind.
type chartObjects map[string][]unstructured.Unstructured

func renderChart(t *testing.T, values ...string) chartObjects {
	t.Helper()

	output, err := chartTemplate(t, values...)
	require.NoError(t, err)

	objects := chartObjects{}

	for decoder := kubeyaml.NewYAMLToJSONDecoder(strings.NewReader(output)); ; {
		var object unstructured.Unstructured

		err = decoder.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			return objects
		}

		require.NoError(t, err)

		objects[object.GetKind()] = append(objects[object.GetKind()], object)
	}
}

// chartObject returns the one object of a kind. A field that Kubernetes does not know fails the test.
func chartObject[T any](t *testing.T, objects chartObjects, kind string) (object T) {
	t.Helper()

	require.Len(t, objects[kind], 1, kind)
	require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(objects[kind][0].Object, &object, true))

	return object
}

func chartFile(t *testing.T, name string) []byte {
	t.Helper()

	data, err := os.ReadFile(filepath.Join(chartDir, name))
	require.NoError(t, err)

	return data
}

func TestChartGrantsExactlyWhatRunNeeds(t *testing.T) {
	t.Parallel()

	configs := map[string]string{
		"none":                    "{}",
		"NodePort with advertise": "pools: {a: {type: NodePort, advertise: 192.0.2.1}}",
		"External with advertise": "pools: {a: {type: External, advertise: [192.0.2.1]}}",
		"Static and a bare pool":  "pools: {a: {type: Static, address: 192.0.2.1, ports: 1000}, b: {}}",
		"a rule that is no list":  "expose: {machineSet: a-control-planes, apiServer: {sourceRanges: 192.0.2.0/24}}",
	}

	examples, err := filepath.Glob("../examples/config/*.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, examples)

	for _, path := range examples {
		configs[filepath.Base(path)] = string(chartFile(t, filepath.Join("../..", path)))
	}

	for name, text := range configs {
		t.Run(name, func(t *testing.T) {
			want := chartParseConfig(t, text)

			checkChartRBAC(t, text, want, false)

			// Only where no pool needs the watches does the Lease bring more than its own rule.
			if name == "none" || len(kube.Features(want, false)) == 0 {
				checkChartRBAC(t, text, want, true)
			}
		})
	}
}

func chartParseConfig(t *testing.T, text string) config.Config {
	t.Helper()

	path := filepath.Join(t.TempDir(), "config.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))

	cfg, err := config.Load(path)
	require.NoError(t, err)

	return cfg
}

func checkChartRBAC(t *testing.T, text string, cfg config.Config, leaderElect bool) {
	t.Helper()

	objects := renderChart(t, "config:\n  "+strings.ReplaceAll(text, "\n", "\n  "), fmt.Sprintf("{vmNamespace: vms, replicaCount: 1, leaderElect: %v}", leaderElect))
	pod := chartObject[appsv1.Deployment](t, objects, "Deployment").Spec.Template.Spec
	role, clusterRole := harness.Rules(kube.Features(cfg, leaderElect)...)

	assert.Equal(t, cfg, chartParseConfig(t, chartObject[corev1.ConfigMap](t, objects, "ConfigMap").Data["config.yaml"]))
	assert.Equal(t, leaderElect, slices.Contains(pod.Containers[0].Args, "--leader-elect"))
	assert.Equal(t, len(role) > 0, *pod.AutomountServiceAccountToken, "a token only where it is used")

	for _, want := range []struct {
		kind, namespace string
		rules           []rbacv1.PolicyRule
	}{{"Role", "vms", role}, {"ClusterRole", "", clusterRole}} {
		if len(want.rules) == 0 {
			assert.Empty(t, objects[want.kind])
			assert.Empty(t, objects[want.kind+"Binding"])

			continue
		}

		granted, binding := chartObject[rbacv1.Role](t, objects, want.kind), chartObject[rbacv1.RoleBinding](t, objects, want.kind+"Binding")

		assert.ElementsMatch(t, want.rules, granted.Rules)
		assert.Equal(t, []string{want.namespace, want.namespace}, []string{granted.Namespace, binding.Namespace})
		assert.Equal(t, rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: want.kind, Name: granted.Name}, binding.RoleRef)
		assert.Equal(t, []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: "release", Name: pod.ServiceAccountName}}, binding.Subjects)
	}
}

func TestChartNamesTheValueThatIsWrong(t *testing.T) {
	t.Parallel()

	for values, want := range map[string]string{
		`image: {repository: ""}`:                       "image.repository is required",
		`image: {tag: ""}`:                              "image.tag or image.digest is required",
		`image: {repository: "example.com:5000/k:v1"}`:  "repository",
		`omni: {endpoint: ""}`:                          "omni.endpoint is required",
		`omni: {endpoint: "http://omni.example.com"}`:   "endpoint",
		`omni: {endpoint: omni.example.com}`:            "endpoint",
		`omni: {providerKey: {secretName: ""}}`:         "omni.providerKey.secretName is required",
		`leaderElect: false`:                            "set replicaCount to 1",
		`serviceAccount: {create: false}`:               "serviceAccount.name is required",
		`rbac: {keep: [slices]}`:                        "endpointSlices",
		`replicas: 3`:                                   "replicas",
		`vmNamespace: My VMs`:                           "vmNamespace",
		`config: {pools: {a: {type: nodeport}}}`:        "NodePort",
		`config: {pools: {a: {sourceRange: 10.0.0.1}}}`: "sourceRange",
		`config: {pools: {a: {annotations: {b: on}}}}`:  "annotations/b",
		`config: {pools: {a: {labels: {b: 1.10}}}}`:     "labels/b",
		`config: {backend: {selector: {b: 010}}}`:       "selector/b",
	} {
		_, err := chartTemplate(t, values)
		assert.ErrorContains(t, err, want, values)
	}
}

func TestChartSchemaHoldsTheConfigSchema(t *testing.T) {
	t.Parallel()

	var values, cfg struct {
		Properties  map[string]map[string]any `json:"properties"`
		Definitions map[string]any            `json:"$defs"`
	}

	require.NoError(t, json.Unmarshal(chartFile(t, "values.schema.json"), &values))
	require.NoError(t, json.Unmarshal(chartFile(t, "../../../config/schema.json"), &cfg))
	require.NotEmpty(t, cfg.Definitions)

	// The binary keeps the spelling of a bare scalar. Helm does not, so there it must be quoted.
	cfg.Definitions["stringMap"] = map[string]any{"type": "object", "additionalProperties": map[string]any{"type": "string"}}

	assert.Equal(t, cfg.Definitions, values.Definitions, "copy $defs from config/schema.json")
	assert.Len(t, values.Properties["config"]["properties"], len(cfg.Properties))

	for name, property := range cfg.Properties {
		copied, _, err := unstructured.NestedMap(values.Properties["config"], "properties", name)
		require.NoError(t, err)
		assert.Equal(t, property, copied, "copy it from config/schema.json")
	}
}

func TestChartVersionMustMatchTheTag(t *testing.T) {
	t.Parallel()

	runMake := func(chart string, args ...string) (string, error) {
		path := filepath.Join(t.TempDir(), "Chart.yaml")
		require.NoError(t, os.WriteFile(path, []byte(chart), 0o600))

		cmd := exec.CommandContext(t.Context(), "make", append(args, "CHART="+path, "TAG=v1.2.3")...)
		cmd.Dir, cmd.Env = "..", append(cmd.Environ(), "MAKEFLAGS=")

		output, err := cmd.CombinedOutput()

		return string(output), err
	}

	const advice = "set 'version: 1.2.3' and 'appVersion: v1.2.3'"

	output, err := runMake("version: 1.2.3\nappVersion: v1.2.3\n", "chart-version")
	assert.NoError(t, err, output)

	for _, chart := range []string{"version: 1.2.30\nappVersion: v1.2.3\n", "version: 1.2.3\nappVersion: v1.2.2\n", "version: 1.2.3\n"} {
		output, err = runMake(chart, "chart-version")
		assert.Error(t, err, chart)
		assert.Contains(t, output, advice)
	}

	output, err = runMake("", "--dry-run", "release-publish")
	require.NoError(t, err, output)
	assert.Regexp(t, "(?s)"+advice+".*goreleaser release", output)
}

func TestChartOptions(t *testing.T) {
	t.Parallel()

	const values = `
image: {tag: "", digest: "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"}
omni: {ca: {configMapName: "123"}, insecureSkipVerify: true}
fullnameOverride: short
takeOverFrom: x7k2p5qa
metrics: {port: 9090}
rbac: {create: false}
serviceAccount: {create: false, name: own}
env: [{name: HTTPS_PROXY, value: "http://proxy.example.com"}]
podLabels: {team: "true", app.kubernetes.io/name: other}
podAnnotations: {note: "a: {{ b }}\nc"}
imagePullSecrets: [{name: pull}]
priorityClassName: high
nodeSelector: {role: infra}
tolerations: [{operator: Exists}]
affinity: {nodeAffinity: {}}
`

	_, err := runHelm(t, []string{"lint", "--strict", "--kube-version", "1.34.0", chartDir}, values)
	require.NoError(t, err)

	objects := renderChart(t, values)
	deployment := chartObject[appsv1.Deployment](t, objects, "Deployment")
	template, pod, container := deployment.Spec.Template, deployment.Spec.Template.Spec, deployment.Spec.Template.Spec.Containers[0]

	assert.Empty(t, slices.Concat(objects["Role"], objects["RoleBinding"], objects["ServiceAccount"], objects["ServiceMonitor"], objects["PrometheusRule"]))
	assert.Empty(t, objects["PodDisruptionBudget"], "it would block drains while Omni is down")
	assert.Equal(t, []string{"short", "own", "high"}, []string{deployment.Name, pod.ServiceAccountName, pod.PriorityClassName})
	assert.Regexp(t, "^registry.example.com/omni-kubespan@sha256:0123", container.Image)
	assert.Subset(t, container.Args, []string{"--namespace=release", "--insecure-skip-verify", "--metrics-address=:9090", "--take-over-from=x7k2p5qa"})
	assert.Equal(t, []corev1.EnvVar{{Name: "SSL_CERT_DIR", Value: "/etc/ssl/certs:" + container.VolumeMounts[2].MountPath}, {Name: "HTTPS_PROXY", Value: "http://proxy.example.com"}}, container.Env)
	assert.Equal(t, "123", pod.Volumes[2].ConfigMap.Name)
	assert.Subset(t, template.Labels, deployment.Spec.Selector.MatchLabels, "podLabels cannot break the selector")
	assert.Equal(t, []string{"true", "a: {{ b }}\nc"}, []string{template.Labels["team"], template.Annotations["note"]})
	assert.Equal(t, []corev1.LocalObjectReference{{Name: "pull"}}, pod.ImagePullSecrets)
	assert.Equal(t, map[string]string{"role": "infra"}, pod.NodeSelector)
	assert.Equal(t, []corev1.Toleration{{Operator: corev1.TolerationOpExists}}, pod.Tolerations)
	assert.Equal(t, &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{}}, pod.Affinity)
}

func TestChartMonitoring(t *testing.T) {
	t.Parallel()

	objects := renderChart(t, "metrics: {serviceMonitor: {enabled: true, labels: {release: p}}, prometheusRule: {enabled: true}, dashboard: {enabled: true}}")
	service, pod := chartObject[corev1.Service](t, objects, "Service"), chartObject[appsv1.Deployment](t, objects, "Deployment").Spec.Template

	require.Len(t, objects["ServiceMonitor"], 1)
	require.Len(t, objects["PrometheusRule"], 1)

	monitor := objects["ServiceMonitor"][0]
	selector, _, err := unstructured.NestedStringMap(monitor.Object, "spec", "selector", "matchLabels")
	require.NoError(t, err)
	require.NotEmpty(t, selector)

	endpoints, _, err := unstructured.NestedSlice(monitor.Object, "spec", "endpoints")
	require.NoError(t, err)

	assert.Equal(t, "p", monitor.GetLabels()["release"])
	assert.Subset(t, service.Labels, selector)
	assert.Equal(t, []any{map[string]any{"port": service.Spec.Ports[0].Name, "path": "/metrics", "interval": "30s"}}, endpoints)
	assert.Subset(t, pod.Labels, service.Spec.Selector)
	assert.Equal(t, pod.Spec.Containers[0].Ports[0].Name, service.Spec.Ports[0].TargetPort.StrVal)

	var rules map[string]any

	require.NoError(t, yaml.Unmarshal(chartFile(t, "monitoring/alerts.yaml"), &rules))
	assert.Equal(t, rules, objects["PrometheusRule"][0].Object["spec"])

	objects["ConfigMap"] = slices.DeleteFunc(objects["ConfigMap"], func(o unstructured.Unstructured) bool { return o.GetLabels()["grafana_dashboard"] != "1" })
	assert.JSONEq(t, string(chartFile(t, "monitoring/dashboard.json")), chartObject[corev1.ConfigMap](t, objects, "ConfigMap").Data["omni-kubespan.json"])
}
