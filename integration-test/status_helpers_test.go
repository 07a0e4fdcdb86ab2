// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/guests"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// statusUser has a Reader key, and no way to Kubernetes.
type statusUser struct {
	*harness.Env

	t       *testing.T
	guests  *guests.Guests
	keyFile string
}

func newStatusUser(t *testing.T, env *harness.Env) *statusUser {
	t.Helper()

	u := &statusUser{Env: env, t: t, keyFile: env.WriteFile("reader.key", env.NewKey(sandbox.RoleReader, 0).Encoded)}

	if env.StandIn != nil {
		var err error

		u.guests, err = guests.Start(t.Context(), env.StandIn)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, u.guests.Close()) })
	}

	return u
}

func (u *statusUser) args(args ...string) []string {
	return append([]string{"status", "--omni-api-endpoint", u.Endpoint, "--omni-service-account-key-file", u.keyFile}, args...)
}

func (u *statusUser) text(args ...string) string {
	u.t.Helper()

	result := u.Exec(u.args(args...)...)
	require.Zero(u.t, result.ExitCode, result.Stderr)

	return result.Stdout
}

func (u *statusUser) report(args ...string) report.Report {
	u.t.Helper()

	var got report.Report

	require.NoError(u.t, json.Unmarshal([]byte(u.text(append(args, "-o", "json")...)), &got))

	return got
}

// seesBroken waits until status names the link as the first broken one, and returns it once the text for people has it too.
func (u *statusUser) seesBroken(id string, name resources.LinkName, reason resources.Reason) report.Link {
	u.t.Helper()

	var link report.Link

	u.Wait(fmt.Sprintf("status to name %s: %s", name, reason), func() error {
		m := u.report(id).Machines[0]
		if link = m.Links[slices.Index(resources.Chain(), name)]; m.Link != name || m.Reason != reason || link.State != resources.LinkBroken {
			return fmt.Errorf("it has %+v", m.Links)
		}

		return nil
	})

	require.NotEmpty(u.t, link.Message)
	require.NotEmpty(u.t, link.Cure)

	text := u.text(id)
	assert.Contains(u.t, text, fmt.Sprintf("First broken link: %s (%s)", name, reason))
	assert.Contains(u.t, text, "Cure:  "+link.Cure)

	return link
}

// seesHold waits as a script would, and returns the machine.
func (u *statusUser) seesHold(id string, name resources.LinkName) report.Machine {
	u.t.Helper()

	m := u.report(id, "--wait="+string(name), "--timeout", "80s").Machines[0]
	require.Equal(u.t, resources.LinkOK, m.Links[slices.Index(resources.Chain(), name)].State)

	return m
}

// seesLabel waits until the Omni UI shows the state.
func (u *statusUser) seesLabel(id, state string) {
	u.t.Helper()

	harness.WaitResource(u.Omni, omni.NewMachineLabels(sandbox.MachineUUID(id)), func(labels *omni.MachineLabels) bool {
		return labels.Metadata().Labels().Raw()[resources.LabelState] == state
	})
}

func (u *statusUser) set(machines ...guests.Machine) {
	u.t.Helper()

	require.NoError(u.t, u.guests.Set(u.t.Context(), machines...))
}

func statusGuest(name string) guests.Machine {
	return guests.Machine{UUID: sandbox.MachineUUID(name), Hostname: name, Cluster: "prod", TalosVersion: "1.13.3"}
}

// patchCluster adds a patch as a cluster's template would.
func (u *statusUser) patchCluster(id, text string) {
	u.t.Helper()

	require.NotEmpty(u.t, text)
	require.NoError(u.t, omni.ValidateConfigPatch([]byte(text)))
	require.NoError(u.t, safe.StateModify(u.t.Context(), u.State, omni.NewConfigPatch(id), func(patch *omni.ConfigPatch) error {
		patch.Metadata().Labels().Set(omni.LabelCluster, "prod")

		return patch.TypedSpec().Value.SetUncompressedData([]byte(text))
	}))
}

// hosted runs the controller, and returns a machine whose links hold up to PatchWritten.
func (u *statusUser) hosted(podIP string, options ...harness.SetOption) string {
	u.t.Helper()

	u.Embed(tenPorts)

	id := u.RequestMachines("prod-control-planes", 1, options...)[0]
	u.AddVMPod(id, podIP)
	u.SetIngress(id, "203.0.113.10")
	u.seesHold(id, resources.LinkPatchWritten)

	return id
}
