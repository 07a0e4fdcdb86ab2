// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	talosconfig "github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/stretchr/testify/assert"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
)

var opBaseConfig = sync.OnceValues(func() (talosconfig.Provider, error) {
	input, err := generate.NewInput("prod", "https://192.0.2.1:6443", constants.DefaultKubernetesVersion,
		generate.WithVersionContract(talosconfig.TalosVersion1_12), generate.WithClusterDiscovery(true), generate.WithInstallDisk("/dev/vda"))
	if err != nil {
		return nil, err
	}

	return input.Config(machine.TypeWorker)
})

type opMetal struct{}

func (opMetal) String() string        { return "metal" }
func (opMetal) RequiresInstall() bool { return false }
func (opMetal) InContainer() bool     { return false }

// opGuest is a machine as Talos has it: it keeps running on its last valid config.
type opGuest struct {
	refusal    error
	set, talos string
	patches    []string
	kubeSpan   bool
	hides      bool
	mtu        uint32
}

func (g *opGuest) apply(texts []string) error {
	base, err := opBaseConfig()
	if err != nil {
		return err
	}

	patches := make([]configpatcher.Patch, len(texts))

	for i, text := range texts {
		// Machinery's validation ignores versions.
		if g.talos == opOldTalos && strings.Contains(text, "kind: KubeSpanConfig") {
			return errors.New("this version of Talos does not know KubeSpanConfig")
		}

		if patches[i], err = configpatcher.LoadPatch([]byte(text)); err != nil {
			return err
		}
	}

	output, err := configpatcher.Apply(configpatcher.WithConfig(base.Clone()), patches)
	if err != nil {
		return err
	}

	merged, err := output.Config()
	if err != nil {
		return err
	}

	if _, err = merged.Validate(opMetal{}); err != nil {
		return err
	}

	kubeSpan := merged.NetworkKubeSpanConfig()
	if g.kubeSpan = kubeSpan != nil && kubeSpan.Enabled(); g.kubeSpan {
		g.mtu, g.hides = kubeSpan.MTU(), kubeSpan.Filters() != nil && len(kubeSpan.Filters().Endpoints()) > 0
	}

	return nil
}

// opTalos merges and validates each machine's config after every write of a patch.
// It fails the test if a write of ours makes a valid config invalid, turns KubeSpan off, or hides addresses that were announced beside ours.
type opTalos struct {
	cluster *opCluster
	patches map[resource.ID]*omni.ConfigPatch
	guests  map[string]*opGuest
	mu      sync.Mutex
}

// opWatchTalos must be called before there are patches.
func opWatchTalos(c *opCluster) *opTalos {
	w := &opTalos{cluster: c, patches: map[resource.ID]*omni.ConfigPatch{}, guests: map[string]*opGuest{}}

	c.t.Cleanup(c.StandIn.Observe(w.observe))

	return w
}

func (w *opTalos) boot(uuid, set, talos string) {
	w.mu.Lock()
	defer w.mu.Unlock()

	w.guests[uuid] = &opGuest{set: set, talos: talos}
	w.configure(nil)
}

func (w *opTalos) guest(uuid string) opGuest {
	w.mu.Lock()
	defer w.mu.Unlock()

	return *w.guests[uuid]
}

func (w *opTalos) observe(change sandbox.Change) {
	written := change.New
	if written == nil {
		written = change.Old
	}

	if written.Metadata().Type() != omni.ConfigPatchType {
		return
	}

	w.mu.Lock()
	defer w.mu.Unlock()

	decoded, err := sandbox.Decode(written)
	patch, ok := decoded.(*omni.ConfigPatch)

	if !assert.True(w.cluster.t, ok, "%v", err) {
		return
	}

	if w.patches[patch.Metadata().ID()] = patch; change.New == nil || omnistate.IsVoid(patch.Metadata()) {
		delete(w.patches, patch.Metadata().ID())
	}

	w.configure(patch.Metadata())
}

func (w *opTalos) configure(cause *resource.Metadata) {
	for uuid, guest := range w.guests {
		before, texts := *guest, w.inOmnisOrder(uuid, guest.set)
		if slices.Equal(texts, guest.patches) {
			continue
		}

		guest.patches, guest.refusal = texts, guest.apply(texts)

		if cause == nil || cause.Owner() == "" {
			continue
		}

		what := fmt.Sprintf("after the write of %s, %s has:\n%s", cause.ID(), uuid, strings.Join(texts, "=====\n"))
		usersWish := slices.Contains(texts, opLegacyOff) || slices.Contains(texts, opDocumentOff) || slices.Contains(texts, opDiscoveryOff)

		assert.False(w.cluster.t, before.refusal == nil && guest.refusal != nil, "%v %s", guest.refusal, what)
		assert.False(w.cluster.t, before.kubeSpan && !guest.kubeSpan && !usersWish, "KubeSpan is off %s", what)

		announced := slices.ContainsFunc(before.patches, func(text string) bool { return strings.Contains(text, "KubeSpanEndpoints") })
		assert.False(w.cluster.t, announced && before.kubeSpan && !before.hides && guest.hides, "it hides its addresses %s", what)
	}
}

func (w *opTalos) inOmnisOrder(uuid, set string) []string {
	var scopes [4][]string

	for _, id := range slices.Sorted(maps.Keys(w.patches)) {
		labels := w.patches[id].Metadata().Labels().Raw()

		text, err := harness.PatchText(w.patches[id])
		assert.NoError(w.cluster.t, err)

		switch {
		case labels[omni.LabelMachine] == uuid:
			scopes[3] = append(scopes[3], text)
		case labels[omni.LabelMachine] != "" || labels[omni.LabelCluster] != w.cluster.id:
		case labels[omni.LabelMachineSet] == set:
			scopes[1] = append(scopes[1], text)
		case labels[omni.LabelClusterMachine] == uuid:
			scopes[2] = append(scopes[2], text)
		case labels[omni.LabelMachineSet] == "" && labels[omni.LabelClusterMachine] == "":
			scopes[0] = append(scopes[0], text)
		}
	}

	return slices.Concat(scopes[:]...)
}
