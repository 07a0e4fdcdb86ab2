// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package faults_test

import (
	"context"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
)

// world is one round: an Omni, a namespace, and up to two instances of the binary, both active.
type world struct {
	*harness.Env

	t     *testing.T
	check *checker
	// services is the client of the people and controllers around us. The checker sees its writes.
	services typedcorev1.ServiceInterface

	// These belong to the test's goroutine.
	rng       *rand.Rand
	live      []string
	equipped  []string
	nodes     []string
	instances []*instance
	// undo are the settings before the last edit.
	settings, undo settings
	created        int
	addresses      int
	seed           uint64
	// withOperator means that the instances have the operator key.
	withOperator bool

	weather         weather
	faults, changes tally
	// spells are the faults that last a while and end by themselves.
	spells sync.WaitGroup
}

// instance is a place in which one process after another runs. Its keys and its proxy tell its calls from the other's.
type instance struct {
	process atomic.Pointer[harness.Process]
	proxy   *harness.KubeProxy
	name    string
	flags   []string
	config  configState
	wanted  bool

	key, operatorKey sandbox.Key

	// Each is set while a fault is waiting to fire, or lasts.
	doomed, frozen, cutOff atomic.Bool
	omniLag, kubeLag       atomic.Pointer[lag]
	operatorRefused        atomic.Pointer[lag]
}

func (i *instance) running() bool {
	process := i.process.Load()

	return process != nil && process.Running()
}

// atWork reports whether the process has come far enough to have watches.
func (i *instance) atWork() bool {
	return i.running() && strings.Contains(i.process.Load().Logs(), `"msg":"watching","source":"omni"`)
}

func newWorld(t *testing.T, server *kubeserver.Server, seed uint64) *world {
	w := &world{t: t, seed: seed, rng: rand.New(rand.NewPCG(seed, 1)), withOperator: seed%5 != 0}
	w.check = newChecker(&w.changes)
	w.weather.rng = rand.New(rand.NewPCG(seed, 2))
	w.settings = randomSettings(w.rng)
	w.settings.unselected, w.settings.endpoints, w.settings.poolSize = "", "", 3 // for the siege
	w.settings.layout = firstLayout()
	w.check.configure(w.settings)

	// Registered first, so that it comes after the processes' logs.
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("seed %d failed\n%s", seed, w.check.report())
		}
	})

	w.Env = harness.NewStandIn(t, harness.WithKube(server))
	w.check.provider = w.Provider

	config := server.RESTConfig()
	config.Timeout = 10 * time.Second
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return w.check.watchServices(next) })

	client, err := kubernetes.NewForConfig(config)
	require.NoError(t, err)

	w.services = client.CoreV1().Services(w.Namespace)

	w.StandIn.Observe(w.check.observe)

	for _, name := range []string{"A", "B"} {
		i := &instance{name: name, key: w.NewKey(sandbox.RoleInfraProvider, 0), operatorKey: w.NewKey(sandbox.RoleOperator, 0), wanted: name == "A"}
		i.proxy = w.NewKubeProxy(func(next http.RoundTripper) http.RoundTripper {
			return w.faultyTransport(i, w.check.watchServices(next))
		})
		i.flags = []string{"--omni-service-account-key-file", w.WriteFile(name+".key", i.key.Encoded), "--kubeconfig-file", i.proxy.Kubeconfig(server.Kubeconfig())}

		if w.withOperator {
			i.flags = append(i.flags, "--omni-operator-key-file", w.WriteFile(name+"-operator.key", i.operatorKey.Encoded))
		}

		w.instances = append(w.instances, i)
	}

	w.StandIn.AddHook(w.onOmniCall)
	w.StandIn.DelayWatches(w.omniWatchDelay)

	w.createClusters()

	for range 3 {
		w.nodes = append(w.nodes, w.AddNode("", w.newAddress()))
	}

	// It looks like a Service of ours, but is another provider's.
	_, err = w.services.Create(t.Context(), bystander(), metav1.CreateOptions{})
	require.NoError(t, err)

	t.Cleanup(func() {
		w.spells.Wait()
		w.emptyNamespace()
	})

	return w
}

// emptyNamespace gives the next round its node ports back.
func (w *world) emptyNamespace() {
	ctx, services := context.Background(), w.Kube.CoreV1().Services(w.Namespace)

	list, err := services.List(ctx, metav1.ListOptions{})
	require.NoError(w.t, err)

	for _, service := range list.Items {
		service.Finalizers = nil

		if _, err = services.Update(ctx, &service, metav1.UpdateOptions{}); assert.NoError(w.t, err) && service.DeletionTimestamp == nil {
			assert.NoError(w.t, services.Delete(ctx, service.Name, metav1.DeleteOptions{}))
		}
	}
}

// supervise starts the instances that should run and do not, and has the others reload.
func (w *world) supervise() {
	for _, i := range w.instances {
		switch {
		case i.running():
			w.deliverConfig(i)
		case i.wanted:
			i.config = configState{text: w.settings.String()}

			w.check.starts(i)
			i.process.Store(w.Run(i.config.text, i.flags...))
		}
	}

	if w.allHaveNewestConfig() {
		w.check.allHaveNewestConfig()
	}
}

// stop ends a process cleanly, unless it is too young to have a handler for the signal.
func (w *world) stop(i *instance) {
	i.doomed.Store(false)

	if !i.running() {
		return
	}

	w.check.note("%s is stopped", i.name)

	process := i.process.Load()

	if i.atWork() && !i.frozen.Load() && process.Signal(syscall.SIGTERM) == nil {
		// It is -1 where a kill that was under way came first.
		require.Contains(w.t, []int{0, -1}, process.Wait(), "the exit code after SIGTERM")
	}

	process.Kill()
}

func (w *world) failOnViolation() {
	if w.check.violated() {
		w.t.FailNow()
	}
}

// machineOf returns a live machine of one of the pools, if there is one.
func (w *world) machineOf(pools ...string) (string, bool) {
	draw := w.rng.IntN(1 << 16)

	candidates := w.machinesOf(pools...)
	if len(candidates) == 0 {
		return "", false
	}

	return candidates[draw%len(candidates)], true
}

func (w *world) machinesOf(pools ...string) []string {
	return slices.DeleteFunc(slices.Clone(w.live), func(id string) bool { return !slices.Contains(pools, poolOf(id)) })
}

// editService reports whether the edit was made. The Service may be missing, and the API server down.
func (w *world) editService(name string, edit func(*corev1.Service), update updateFunc) bool {
	service, err := w.services.Get(w.t.Context(), name, metav1.GetOptions{})
	if err != nil {
		return false
	}

	edit(service)

	_, err = update(w.t.Context(), service, metav1.UpdateOptions{})

	return err == nil
}

type updateFunc func(context.Context, *corev1.Service, metav1.UpdateOptions) (*corev1.Service, error)
