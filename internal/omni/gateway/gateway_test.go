// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package gateway_test

import (
	"context"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	stateclient "github.com/cosi-project/runtime/pkg/state/protobuf/client"
	"github.com/siderolabs/go-api-signature/pkg/message"
	"github.com/siderolabs/omni/client/pkg/client"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/gateway"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func standIn(t *testing.T) *harness.Omni {
	t.Helper()

	return harness.NewStandInOmni(t, harness.WithStandInOptions(sandbox.Options{NoControllers: true}))
}

func serve(t *testing.T, upstream string, options gateway.Options) string {
	t.Helper()

	options.Omni.Endpoint = upstream
	if options.Listen == "" {
		options.Listen = "127.0.0.1:0"
	}

	gw, err := gateway.Listen(t.Context(), options)
	require.NoError(t, err)

	ended := make(chan error)

	go func() { ended <- gw.Serve(t.Context()) }()

	t.Cleanup(func() { assert.NoError(t, <-ended) })

	return gw.URL()
}

func connect(t *testing.T, url string, key sandbox.Key) *client.Client {
	t.Helper()

	omni, err := sandbox.Connect(url, key.Encoded)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, omni.Close()) })

	return omni
}

// namespacesOf returns the namespaces of the definitions that omnictl would find for a name.
func namespacesOf(t *testing.T, omni *client.Client, name string, options ...state.ListOption) []string {
	t.Helper()

	definitions, err := safe.StateListAll[*meta.ResourceDefinition](t.Context(), omni.Omni().State(), options...)
	require.NoError(t, err)

	var found []string

	for definition := range definitions.All() {
		if definition.Metadata().ID() == name || slices.Contains(definition.TypedSpec().AllAliases, name) {
			found = append(found, strings.TrimPrefix(definition.TypedSpec().DefaultNamespace, "infra-provider:"))
		}
	}

	return found
}

func TestWhichProviderAShortNameMeans(t *testing.T) {
	t.Parallel()

	for name, test := range map[string]struct {
		requests, exposures, named []resources.Provider
		signer                     string
		want                       []string
	}{
		"an empty Omni":                 {want: []string{"kubevirt"}},
		"the only one":                  {requests: []resources.Provider{"vms"}, want: []string{"vms"}},
		"an ID that COSI would refuse":  {requests: []resources.Provider{"1_VMs"}, want: []string{"1_VMs"}},
		"the one with exposures":        {requests: []resources.Provider{"kubevirt", "vms"}, exposures: []resources.Provider{"vms"}, want: []string{"vms"}},
		"the usual one, before any has": {requests: []resources.Provider{"kubevirt", "metal"}, want: []string{"kubevirt"}},
		"all that have exposures":       {requests: []resources.Provider{"aa", "bb", "cc"}, exposures: []resources.Provider{"aa", "cc"}, want: []string{"aa,cc"}},
		"the named one":                 {requests: []resources.Provider{"aa"}, named: []resources.Provider{"bb"}, want: []string{"bb"}},
		"the signer's":                  {requests: []resources.Provider{"aa"}, signer: "mine", want: []string{"mine"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()

			o := standIn(t)

			for _, provider := range test.requests {
				require.NoError(t, o.StandIn.SeedMachine(t.Context(), sandbox.RequestSet{ID: "set", ProviderID: string(provider)}, "of-"+string(provider), ""))
			}

			for _, provider := range test.exposures {
				require.NoError(t, provider.Register())
				require.NoError(t, o.State.Create(t.Context(), resources.NewKubeSpanExposure(provider, "machine")))
			}

			key := o.NewKey(sandbox.RoleReader, 0)

			if test.signer != "" {
				var err error

				key, err = o.StandIn.NewKey(t.Context(), test.signer, sandbox.RoleInfraProvider, 0)
				require.NoError(t, err)
			}

			omni := connect(t, serve(t, o.Endpoint, gateway.Options{Providers: test.named}), key)
			assert.Equal(t, test.want, namespacesOf(t, omni, "kubespanexposures"))
			assert.Equal(t, test.want, namespacesOf(t, omni, "claims"))

			if test.named == nil && test.signer == "" {
				for _, provider := range test.requests {
					assert.Equal(t, []string{string(provider)}, namespacesOf(t, omni, "exposures."+strings.ToLower(string(provider))))
				}
			}

			for _, call := range o.StandIn.Calls(key) {
				assert.Equal(t, sandbox.List, call.Verb)
				assert.True(t, test.named == nil || call.Type == meta.ResourceDefinitionType, "with --id there is no further call, such as %s", call)
			}
		})
	}
}

func TestOmnisOwnNamesStayUnambiguous(t *testing.T) {
	t.Parallel()

	o := standIn(t)

	future, err := meta.NewResourceDefinition(meta.ResourceDefinitionSpec{Type: "Claims.omni.sidero.dev", DefaultNamespace: "default"})
	require.NoError(t, err)
	require.NoError(t, o.State.Create(t.Context(), future))

	twice := connect(t, serve(t, serve(t, o.Endpoint, gateway.Options{}), gateway.Options{}), o.OperatorKey)
	assert.Equal(t, []string{"default"}, namespacesOf(t, twice, "claims"))
	assert.Equal(t, []string{"kubevirt"}, namespacesOf(t, twice, "allocatedendpoints"), "once, behind two gateways")

	only := func(pattern string) state.ListOption {
		return state.WithIDQuery(resource.IDRegexpMatch(regexp.MustCompile(pattern)))
	}
	assert.Len(t, namespacesOf(t, twice, "exposures", only("^kubespan")), 1)
	assert.Empty(t, namespacesOf(t, twice, "exposures", only("^cluster")))
	assert.Empty(t, namespacesOf(t, twice, "exposures", state.WithLabelQuery(resource.LabelExists("any"))))
}

type emptyMachine struct {
	v1alpha1.UnimplementedStateServer
}

func (emptyMachine) List(*v1alpha1.ListRequest, v1alpha1.State_ListServer) error { return nil }

func TestAMachinesDefinitionsAreLeftAlone(t *testing.T) {
	t.Parallel()

	o := standIn(t)
	o.StandIn.ProxyTalos(emptyMachine{})

	talos := connect(t, serve(t, o.Endpoint, gateway.Options{}), o.OperatorKey).Talos().WithCluster("prod")

	definitions, err := safe.StateListAll[*meta.ResourceDefinition](t.Context(), stateclient.NewAdapter(v1alpha1.NewStateClient(talos)))
	require.NoError(t, err)
	assert.Zero(t, definitions.Len())
}

func TestEachCallHasItsCallersRightsAndNoHeaderIsLogged(t *testing.T) {
	t.Parallel()

	var signatures sync.Map

	o := standIn(t)
	o.StandIn.AddHook(func(ctx context.Context, _ sandbox.Call, next func() error) error {
		for _, header := range metadata.ValueFromIncomingContext(ctx, message.SignatureHeaderKey) {
			signatures.Store(header[strings.LastIndex(header, " ")+1:], nil)
		}

		return next()
	})

	core, logs := observer.New(zap.DebugLevel)
	url := serve(t, o.Endpoint, gateway.Options{Logger: zap.New(core)})

	// Larger than gRPC's default limit, in both directions.
	labels := omni.NewMachineLabels("machine")

	for i := range 400 {
		labels.Metadata().Annotations().Set(fmt.Sprint("large-", i), strings.Repeat("x", 15<<10))
	}

	reader := connect(t, url, o.NewKey(sandbox.RoleReader, 0)).Omni().State()
	require.ErrorContains(t, reader.Create(t.Context(), labels), "PermissionDenied")
	require.NoError(t, connect(t, url, o.OperatorKey).Omni().State().Create(t.Context(), labels))

	list, err := reader.List(t.Context(), labels.Metadata())
	require.NoError(t, err)
	assert.Len(t, list.Items, 1)

	_, err = connect(t, url, o.ProviderKey).Omni().State().List(t.Context(), labels.Metadata())
	assert.Equal(t, codes.PermissionDenied, status.Code(err))

	o.StandIn.RevokeKey(o.OperatorKey)

	_, err = safe.StateListAll[*meta.ResourceDefinition](t.Context(), connect(t, url, o.OperatorKey).Omni().State())
	assert.Equal(t, codes.Unauthenticated, status.Code(err))

	require.Equal(t, 5, logs.Len())

	seen := 0

	for signature := range signatures.Range {
		seen++

		assert.NotContains(t, fmt.Sprint(logs.AllUntimed()), signature)
	}

	assert.Equal(t, 4, seen)
}

func TestPlainTextStaysOnLoopback(t *testing.T) {
	t.Parallel()

	endpoint := standIn(t).Endpoint

	for _, test := range []struct{ listen, omni, want string }{
		{"0.0.0.0:0", endpoint, "--tls-cert-file"},
		{":0", endpoint, "--tls-cert-file"},
		{"[::]:0", endpoint, "--tls-cert-file"},
		{"8070", endpoint, "HOST:PORT"},
		{"127.0.0.1:0", strings.Replace(endpoint, "127.0.0.1", "0.0.0.0", 1), "https://"},
		{"127.0.0.1:0", strings.TrimPrefix(endpoint, "grpc://"), "is no URL"},
	} {
		_, err := gateway.Listen(t.Context(), gateway.Options{Listen: test.listen, Omni: omniconn.Options{Endpoint: test.omni}})
		assert.ErrorContains(t, err, test.want, test)
	}
}

func TestAGatewayThatLeadsToItselfSaysSo(t *testing.T) {
	t.Parallel()

	key := standIn(t).OperatorKey

	spare, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, spare.Close())

	url := serve(t, "grpc://"+spare.Addr().String(), gateway.Options{Listen: spare.Addr().String()})

	_, err = connect(t, url, key).Omni().State().Get(t.Context(), omni.NewCluster("prod").Metadata())
	require.ErrorContains(t, err, "leads back to it")
}
