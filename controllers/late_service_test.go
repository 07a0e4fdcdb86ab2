// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers_test

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/controllers"
	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestAServiceThatIsCreatedAfterTheReleaseIsTakenBack(t *testing.T) {
	t.Parallel()

	// With a Static pool, the set's Service is the only one.
	const onlyAPIServer = `
pools:
  router: {type: Static, ports: 53000-53009, address: 198.51.100.7}
  api: {annotations: {lb.example.net/tier: api}}
expose:
  - {machineSet: prod-control-planes, pool: router, apiServer: {pool: api, sourceRanges: [192.0.2.0/24]}}
`

	for _, test := range []struct {
		lostReply    error
		name, config string
	}{
		{nil, "a machine's", tenPorts},
		{io.ErrUnexpectedEOF, "a machine's, with no reply", tenPorts},
		{nil, "a set's", onlyAPIServer},
		{io.ErrUnexpectedEOF, "a set's, with no reply", onlyAPIServer},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()

			env := apiEnv{harness.NewStandIn(t), t}
			id := env.RequestMachines(apiSet, 1)[0]

			createLate(t, env.Env, test.config, test.lostReply, func() {
				env.DeleteSet(apiSet)
				env.WaitReleased(id)
				env.WaitGone(env.like().Metadata())
			})
			env.WaitTrue("the removal of the late Service", func() bool { return len(env.Services()) == 0 })
		})
	}
}

// createLate has an instance ask for a Service, and holds that request back while a second instance sees to release.
// It returns once the Service has been created. The first instance runs on, and gets lostReply in place of the answer unless that is nil.
// Its first try to take the Service back fails.
func createLate(t *testing.T, env *harness.Env, config string, lostReply error, release func()) {
	t.Helper()

	var asked, created, refused atomic.Bool

	released, markReleased := context.WithCancel(t.Context())
	defer markReleased()

	holdBack := func(upstream http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if r.Method == http.MethodDelete && created.Load() && !refused.Swap(true) {
				return nil, errors.New("injected")
			}

			if !createsService(r) || asked.Swap(true) {
				return upstream.RoundTrip(r)
			}

			<-released.Done()

			defer created.Store(true)

			// It takes effect even if its sender has given up by now.
			response, err := upstream.RoundTrip(r.WithContext(t.Context()))
			if assert.NoError(t, err) && assert.Equal(t, http.StatusCreated, response.StatusCode) && lostReply != nil {
				return nil, cmp.Or(response.Body.Close(), lostReply)
			}

			return response, err
		})
	}

	// Meanwhile the slow instance hears nothing from Omni, as if it were frozen.
	key := env.NewKey(sandbox.RoleInfraProvider, 0)

	env.StandIn.AddHook(func(_ context.Context, call sandbox.Call, next func() error) error {
		if call.By(key) && asked.Load() {
			<-released.Done()
		}

		return next()
	})

	env.Embed(config, func(options *controllers.Options) {
		options.State = env.StateAs(key)
		options.Kubernetes.Wrap(holdBack)
	})
	env.WaitTrue("the Service to be asked for", asked.Load)

	quick := env.Embed(config)

	release()
	quick.Stop()
	require.Empty(t, env.Services())

	markReleased()
	env.WaitTrue("the late Service", created.Load)
}

func createsService(r *http.Request) bool {
	return r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/services")
}
