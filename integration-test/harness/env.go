// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package harness

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
)

// Env is one test's world: an Omni with a running VM provider, and a Kubernetes namespace. It ends with the test.
// Its methods fail the test on an error, so call them from the test's goroutine unless they say otherwise.
type Env struct {
	*Omni

	// Kube is the administrator's client. What it does is not counted, hooked or cut off.
	Kube       kubernetes.Interface
	KubeServer *kubeserver.Server

	// KubeProxy stands between the binary and Kubernetes.
	KubeProxy *KubeProxy

	Namespace string

	// KubeconfigFile leads through KubeProxy, as the administrator.
	KubeconfigFile string

	// ProviderKeyFile and OperatorKeyFile hold ProviderKey and OperatorKey.
	ProviderKeyFile string
	OperatorKeyFile string

	// Environ is added to the environment of each process started from now on.
	Environ []string

	t           testing.TB
	dir         string
	controllers []*Process
	embedded    []*Embedded
	mu          sync.Mutex
}

// Option changes how an Env is set up.
type Option func(*settings)

type settings struct {
	kube       *kubeserver.Server
	ownKube    *kubeserver.Options
	providerID string
	standIn    sandbox.Options
}

// WithKube uses a control plane that the caller runs, in place of the shared one.
func WithKube(server *kubeserver.Server) Option {
	return func(s *settings) { s.kube = server }
}

// WithOwnKube starts a control plane for this test alone: for one that stops it, needs other flags, or must own all Nodes.
func WithOwnKube(options kubeserver.Options) Option {
	return func(s *settings) { s.ownKube = &options }
}

// WithProviderID chooses the provider's ID. It is "kubevirt" by default on the stand-in, and random on a real Omni.
func WithProviderID(id string) Option {
	return func(s *settings) { s.providerID = id }
}

// WithStandInOptions configures the stand-in. With NoControllers no VM provider runs either.
func WithStandInOptions(options sandbox.Options) Option {
	return func(s *settings) { s.standIn = options }
}

func settingsOf(options []Option) settings {
	var s settings

	for _, option := range options {
		option(&s)
	}

	return s
}

// New makes an Env on the real Omni that the environment names, else on a stand-in of its own.
func New(t testing.TB, options ...Option) *Env {
	t.Helper()

	return newEnv(t, NewOmni(t, options...), settingsOf(options))
}

// NewStandIn makes an Env that is always on a stand-in, for tests that use StandIn.
func NewStandIn(t testing.TB, options ...Option) *Env {
	t.Helper()

	return newEnv(t, NewStandInOmni(t, options...), settingsOf(options))
}

func newEnv(t testing.TB, omni *Omni, s settings) *Env {
	t.Helper()

	e := &Env{Omni: omni, t: t, dir: t.TempDir(), Namespace: "test-" + randomName(), KubeServer: kubeFor(t, s)}
	e.Kube = e.KubeServer.Client()

	_, err := e.Kube.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: e.Namespace}}, metav1.CreateOptions{})
	require.NoError(t, err)

	if s.kube == nil && s.ownKube == nil {
		// No controller empties a namespace here, and the node ports are needed again.
		t.Cleanup(func() {
			assert.NoError(t, e.Kube.CoreV1().RESTClient().Delete().Namespace(e.Namespace).Resource("services").Do(context.Background()).Error())
		})
	}

	e.KubeProxy = newKubeProxy(t, e.KubeServer.RESTConfig())
	e.KubeconfigFile = e.KubeProxy.Kubeconfig(e.KubeServer.Kubeconfig())
	e.ProviderKeyFile = e.WriteFile("provider.key", e.ProviderKey.Encoded)
	e.OperatorKeyFile = e.WriteFile("operator.key", e.OperatorKey.Encoded)

	omni.abort = e.crashed

	return e
}

func kubeFor(t testing.TB, s settings) *kubeserver.Server {
	t.Helper()

	if s.kube != nil {
		return s.kube
	}

	if s.ownKube != nil {
		server, err := startKube(*s.ownKube)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, server.Stop()) })

		return server
	}

	require.NotNil(t, shared.kube, "call harness.Main from TestMain")

	server, err := shared.kube()
	require.NoError(t, err)

	return server
}

// WriteFile writes a file in the test's directory, replacing it in one step, and returns its path.
func (e *Env) WriteFile(name, content string) string {
	e.t.Helper()

	path := filepath.Join(e.dir, name)

	require.NoError(e.t, os.WriteFile(path+".new", []byte(content), 0o600))
	require.NoError(e.t, os.Rename(path+".new", path))

	return path
}

func randomName() string {
	return strings.ToLower(rand.Text()[:8])
}
