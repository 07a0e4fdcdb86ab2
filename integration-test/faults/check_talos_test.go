// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package faults_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	talosmachine "github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/config/validation"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

type patchText struct {
	text, talos string
}

// talosPatch is what Talos reads from a patch.
type talosPatch struct {
	text           string
	form           resources.Form
	endpoints      []netip.AddrPort
	names          []string
	mtu            uint32
	enables, hides bool
}

func (p talosPatch) String() string {
	return fmt.Sprintf("%v form=%q enables=%t hides=%t", p.endpoints, p.form, p.enables, p.hides)
}

type storedPatch interface {
	TypedSpec() *omni.ConfigPatchSpec
}

func loadPatch(stored storedPatch) (patch talosPatch, err error) {
	if patch.text, err = harness.PatchText(stored); err != nil {
		return patch, err
	}

	if patch.endpoints, err = harness.Announced(patch.text); err != nil {
		return patch, err
	}

	loaded, err := configloader.NewFromBytes([]byte(patch.text))
	if err != nil {
		return patch, err
	}

	switch {
	case strings.Contains(patch.text, "certSANs:"):
		patch.names = loaded.Cluster().CertSANs()

		return patch, nil
	case strings.Contains(patch.text, "kind: KubeSpanConfig"):
		patch.form = resources.FormDocument
	case strings.Contains(patch.text, "kubespan:"):
		patch.form = resources.FormLegacy
	default:
		return patch, nil
	}

	kubeSpan := loaded.NetworkKubeSpanConfig()
	patch.enables, patch.mtu, patch.hides = kubeSpan.Enabled(), kubeSpan.MTU(), kubeSpan.Filters() != nil && len(kubeSpan.Filters().Endpoints()) > 0

	return patch, nil
}

// readPatch also notes the patch for validatePatches.
func (c *checker) readPatch(stored storedPatch, of, talos string) talosPatch {
	patch, err := loadPatch(stored)
	if err != nil {
		c.violateLocked("the patch of %s is invalid: %v", of, err)
	}

	c.patches[patchText{text: patch.text, talos: talos}] = of

	return patch
}

// isReordered reports whether two texts differ in nothing but the order of their lines.
func isReordered(before, after string) bool {
	return before != after && slices.Equal(slices.Sorted(strings.Lines(before)), slices.Sorted(strings.Lines(after)))
}

var baseConfig = sync.OnceValues(func() (config.Provider, error) {
	input, err := generate.NewInput("faults", "https://192.0.2.1:6443", constants.DefaultKubernetesVersion, generate.WithClusterDiscovery(true))
	if err != nil {
		return nil, err
	}

	return input.Config(talosmachine.TypeWorker)
})

type cloudMode struct{}

func (cloudMode) String() string        { return "cloud" }
func (cloudMode) RequiresInstall() bool { return false }
func (cloudMode) InContainer() bool     { return false }

// validatePatches applies each patch that was ever written to a generated Talos config. That is too slow to do as they come.
func (c *checker) validatePatches(t *testing.T) {
	base, err := baseConfig()
	require.NoError(t, err)

	c.mu.Lock()
	defer c.mu.Unlock()

	require.NotEmpty(t, c.patches)

	for patch, id := range c.patches {
		if err = patch.validate(base.Clone()); err != nil {
			c.violateLocked("the patch of %s is invalid: %v\n%s", id, err, patch.text)
		}
	}
}

func (p patchText) validate(base config.Provider) error {
	// Talos's own validation does not know which version has which document.
	if strings.HasPrefix(p.talos, "1.12.") && strings.Contains(p.text, "kind: KubeSpanConfig") {
		return errors.New("this version of Talos does not know KubeSpanConfig")
	}

	if err := omni.ValidateConfigPatch([]byte(p.text)); err != nil {
		return err
	}

	patch, err := configpatcher.LoadPatch([]byte(p.text))
	if err != nil {
		return err
	}

	output, err := configpatcher.Apply(configpatcher.WithConfig(base), []configpatcher.Patch{patch})
	if err != nil {
		return err
	}

	merged, err := output.Config()
	if err != nil {
		return err
	}

	_, err = merged.Validate(cloudMode{}, validation.WithLocal())

	return err
}
