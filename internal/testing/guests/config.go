// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package guests

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/encoder"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
)

// configure gives a machine the config that its patches make, unless something keeps it from the machine, and records the outcome.
func (g *Guests) configure(ctx context.Context, m *guest, patches map[scope][][]byte) error {
	base, err := g.base(m.Machine)
	if err != nil {
		return err
	}

	// A guest is in no machine set.
	wanted, refusal := merge(base, slices.Concat(
		patches[scope{omni.LabelCluster, m.Cluster}], patches[scope{omni.LabelClusterMachine, m.UUID}], patches[scope{omni.LabelMachine, m.UUID}]))
	held := m.Queued || (m.Locked && m.running != nil)

	if refusal == nil && !held {
		m.running = wanted
	}

	generated, generatedErr := redacted(wanted)
	applied, appliedErr := redacted(m.running)

	if err = errors.Join(generatedErr, appliedErr); err != nil {
		return err
	}

	lastError := ""
	if refusal != nil && !held {
		lastError = refusal.Error()
	}

	return errors.Join(
		safe.StateModify(ctx, g.state, omni.NewRedactedClusterMachineConfig(m.UUID), func(res *omni.RedactedClusterMachineConfig) error {
			res.Metadata().Labels().Set(omni.LabelCluster, m.Cluster)

			return res.TypedSpec().Value.SetUncompressedData(generated)
		}),
		safe.StateModify(ctx, g.state, omni.NewClusterMachineConfigStatus(m.UUID), func(res *omni.ClusterMachineConfigStatus) error {
			res.Metadata().Labels().Set(omni.LabelCluster, m.Cluster)
			res.TypedSpec().Value.LastConfigError = lastError

			return res.TypedSpec().Value.SetUncompressedData(applied)
		}),
		safe.StateModify(ctx, g.state, omni.NewClusterMachineStatus(m.UUID), func(res *omni.ClusterMachineStatus) error {
			res.Metadata().Labels().Set(omni.LabelCluster, m.Cluster)
			res.Metadata().Labels().Set(omni.LabelHostname, m.Hostname)
			res.Metadata().Annotations().Delete(omni.MachineLocked)

			if m.Locked {
				res.Metadata().Annotations().Set(omni.MachineLocked, "")
			}

			res.TypedSpec().Value.LastConfigError = lastError
			res.TypedSpec().Value.ConfigUpToDate = refusal == nil && bytes.Equal(generated, applied)

			return nil
		}),
	)
}

// sharedSecrets serve every cluster, as their RSA key takes seconds to make.
var sharedSecrets = sync.OnceValues(func() (*secrets.Bundle, error) {
	return secrets.NewBundle(secrets.NewClock(), config.TalosVersionCurrent)
})

// base returns a cluster's config before any patch.
func (g *Guests) base(m Machine) (config.Provider, error) {
	key := [2]string{m.Cluster, cmp.Or(m.TalosVersion, sandbox.DefaultTalosVersion)}

	if base := g.bases[key]; base != nil {
		return base, nil
	}

	contract, err := config.ParseContractFromVersion(key[1])
	if err != nil {
		return nil, err
	}

	bundle, err := sharedSecrets()
	if err != nil {
		return nil, err
	}

	input, err := generate.NewInput(m.Cluster, "https://192.0.2.1:6443", constants.DefaultKubernetesVersion,
		generate.WithSecretsBundle(bundle), generate.WithVersionContract(contract), generate.WithClusterDiscovery(true), generate.WithInstallDisk("/dev/vda"))
	if err != nil {
		return nil, err
	}

	g.bases[key], err = input.Config(machine.TypeWorker)

	return g.bases[key], err
}

// scope is what a patch is for: a cluster, a machine in its cluster, or a machine anywhere.
type scope struct {
	label, value string
}

// loadPatches returns the texts of all patches, each scope's in the order of their IDs.
func (g *Guests) loadPatches(ctx context.Context) (map[scope][][]byte, error) {
	patches, err := safe.StateListAll[*omni.ConfigPatch](ctx, g.state)
	if err != nil {
		return nil, err
	}

	texts := map[scope][][]byte{}

	for patch := range patches.All() {
		var narrowest scope

		for _, label := range []string{omni.LabelCluster, omni.LabelMachineSet, omni.LabelClusterMachine, omni.LabelMachine} {
			if value, ok := patch.Metadata().Labels().Get(label); ok {
				narrowest = scope{label, value}
			}
		}

		buffer, err := patch.TypedSpec().Value.GetUncompressedData()
		if err != nil {
			return nil, err
		}

		if patch.Metadata().Phase() == resource.PhaseRunning {
			texts[narrowest] = append(texts[narrowest], bytes.Clone(buffer.Data()))
		}

		buffer.Free()
	}

	return texts, nil
}

func merge(base config.Provider, texts [][]byte) (config.Provider, error) {
	patches := make([]configpatcher.Patch, len(texts))

	for i, text := range texts {
		var err error

		if patches[i], err = configpatcher.LoadPatch(text); err != nil {
			return nil, err
		}
	}

	output, err := configpatcher.Apply(configpatcher.WithConfig(base.Clone()), patches)
	if err != nil {
		return nil, err
	}

	merged, err := output.Config()
	if err != nil {
		return nil, err
	}

	_, err = merged.Validate(metal{})

	return merged, err
}

func redacted(cfg config.Provider) ([]byte, error) {
	if cfg == nil {
		return nil, nil
	}

	return cfg.RedactSecrets("******").EncodeBytes(encoder.WithComments(encoder.CommentsDisabled))
}

// metal is the mode in which configs are validated.
type metal struct{}

func (metal) String() string        { return "metal" }
func (metal) RequiresInstall() bool { return false }
func (metal) InContainer() bool     { return false }
