// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package talosconfig_test

import (
	"testing"

	machineconfig "github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
)

type certSANsMode struct{}

func (certSANsMode) String() string        { return "cloud" }
func (certSANsMode) RequiresInstall() bool { return false }
func (certSANsMode) InContainer() bool     { return false }

func TestCertSANsJoinThoseOfAGeneratedConfig(t *testing.T) {
	t.Parallel()

	// The last two would be a Boolean and a number if they were spliced in.
	names := talosconfig.CertSANs{"203.0.113.11", "2001:db8::11", "api.example.net", "true", "1e3"}

	bundle, err := secrets.NewBundle(secrets.NewClock(), machineconfig.TalosVersion1_6)
	require.NoError(t, err)

	for minor := 8; minor <= 13; minor++ {
		data, err := names.Encode(talosconfig.Version{Major: 1, Minor: uint64(minor)})
		require.NoError(t, err)
		assert.Equal(t, names, talosconfig.DecodeCertSANs(data))

		input, err := generate.NewInput("prod", "https://omni.example.net:6443", "1.30.0", generate.WithSecretsBundle(bundle),
			generate.WithVersionContract(&machineconfig.VersionContract{Major: 1, Minor: minor}))
		require.NoError(t, err)

		base, err := input.Config(machine.TypeControlPlane)
		require.NoError(t, err)
		require.NotNil(t, base.RawV1Alpha1().ClusterConfig.APIServerConfig, "the patch must add no form that the config does not have")

		patch, err := configpatcher.LoadPatch(data)
		require.NoError(t, err)

		output, err := configpatcher.Apply(configpatcher.WithConfig(base), []configpatcher.Patch{patch})
		require.NoError(t, err)

		merged, err := output.Config()
		require.NoError(t, err)

		_, err = merged.Validate(certSANsMode{})
		require.NoError(t, err)
		assert.Equal(t, append(base.Cluster().CertSANs(), names...), merged.Cluster().CertSANs())
	}
}

func TestCertSANsAreRefusedWhereTheyCouldBreakAConfig(t *testing.T) {
	t.Parallel()

	for _, version := range []talosconfig.Version{{}, {Major: 1, Minor: 14}, {Major: 2}} {
		_, err := talosconfig.CertSANs{"203.0.113.11"}.Encode(version)
		assert.ErrorContains(t, err, "not known to be safe")
	}

	for _, names := range []talosconfig.CertSANs{nil, {""}, {"bücher.example"}, {"a\nmachine: {}"}, {"fe80::1%eth0"}, {"api.example.net:6443"}} {
		_, err := names.Encode(talosconfig.Version{Major: 1, Minor: 13})
		assert.Error(t, err, names)
	}
}

func TestCertSANsMatchInAnyLayout(t *testing.T) {
	t.Parallel()

	names := talosconfig.CertSANs{"api.example.net"}

	assert.True(t, names.Matches([]byte(`cluster: {apiServer: {certSANs: ["api.example.net"]}}`)))
	assert.False(t, names.Matches([]byte(`cluster: {apiServer: {certSANs: [api.example.net], image: other}}`)))
	assert.False(t, names.Matches([]byte(`cluster: [`)))
}
