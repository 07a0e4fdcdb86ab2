// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package allocator

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/siderolabs/gen/ensure"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Claim is the content of an AllocatedEndpoint.
type Claim = resources.AllocatedEndpointSpec

// HasService reports whether we create a Service for a claim of this type.
func HasService(poolType resources.PoolType) bool {
	return poolType == resources.PoolLoadBalancer || poolType == resources.PoolNodePort
}

// NewClaim returns the claim that a machine gets in a pool, without its port.
func NewClaim(cfg config.Config, poolName string, machine Machine) (Claim, error) {
	pool := cfg.Pools[poolName]
	claim := Claim{MachineRequest: machine.RequestID, MachineSet: machine.MachineSet, Pool: poolName}
	claim.Frozen, claim.Settings = claimSettings(cfg, poolName, machine)

	var err error

	if HasService(pool.Type) && len(cfg.Backend.Selector) > 0 {
		claim.Settings.Selector, err = cfg.Backend.RenderSelector(machine.Machine)
	}

	return claim, err
}

// claimSettings leaves out a shareKey that the pool would have anyway, so that writing it down moves no machine.
func claimSettings(cfg config.Config, poolName string, machine Machine) (resources.FrozenSettings, resources.Settings) {
	frozen, settings := cfg.Pools[poolName].ClaimSettings()

	if frozen.ShareKey == resources.Provider(machine.ProviderID).PoolSharingKey(poolName) {
		frozen.ShareKey = ""
	}

	return frozen, settings
}

// Refresh applies to a held claim those edits of the config that cannot move it, and warns of the others.
// The exposure is the machine's stored one, or nil.
func Refresh(cfg config.Config, claim Claim, machine Machine, selection Selection, exposure *resources.KubeSpanExposure) (Claim, []resources.Condition) {
	var (
		warnings []resources.Condition
		kept     []string
	)

	switch {
	case selection.Denied:
		denied := resources.ReasonNoLongerSelected.Because("its rule says `expose: false`; it keeps its endpoint")
		denied.Cure = "Add `running: follow` to that rule to release it, or delete the machine."
		warnings = append(warnings, denied)
	case !selection.Selected:
		warnings = append(warnings, resources.ReasonNoLongerSelected.Because("no rule selects this machine any more; it keeps its endpoint"))
	case !selection.OK():
		warnings = append(warnings, resources.ReasonNoLongerSelected.Because("%s; it keeps its endpoint", selection.Problem.Message))
	case selection.Pool != claim.Pool:
		kept = append(kept, "pool")
	case claim.Port != 0 && !Candidates(cfg, selection).IsZero() && !Candidates(cfg, selection).Contains(claim.Port):
		kept = append(kept, "port")
	}

	pool, exists := cfg.Pools[claim.Pool]

	switch {
	case !exists:
		kept = append(kept, "settings")
	case pool.Type != claim.Frozen.Type:
		kept = append(kept, "type", "settings")
	default:
		frozen, settings := claimSettings(cfg, claim.Pool, machine)
		kept = append(kept, ChangedFields(claim.Frozen, frozen)...)
		claim.Settings = liveSettings(claim, pool)

		if !slices.Equal(claim.Settings.Advertise, settings.Advertise) {
			kept = append(kept, "advertise")
		}
	}

	if HasService(claim.Frozen.Type) {
		selector, err := cfg.Backend.RenderSelector(machine.Machine)
		findsPod := exposure != nil && len(exposure.TypedSpec().Backends) > 0

		switch {
		case err == nil && maps.Equal(selector, claim.Settings.Selector):
		// A selector that works is not traded for one that may not. Nor is there a way between pods and addresses,
		// as Kubernetes leaves the old EndpointSlices in place.
		case err != nil, findsPod, !exists, len(selector) == 0, len(claim.Settings.Selector) == 0:
			kept = append(kept, "backend")
		default:
			claim.Settings.Selector = selector
		}
	}

	if len(kept) > 0 {
		changed := resources.ReasonPoolChanged.Because(
			"the config has changed since this machine got its endpoint from the pool %q; it keeps its %s", claim.Pool, strings.Join(kept, ", "))

		if kept[0] == "backend" {
			changed.Cure = "Undo the edit. A new selector applies when the VM restarts; between pods and addresses, replace the machine."
		}

		warnings = append(warnings, changed)
	}

	return claim, warnings
}

// ChangedFields names the frozen settings that differ, as the config file does.
func ChangedFields(held, now resources.FrozenSettings) []string {
	var changed []string

	for _, field := range []struct {
		name string
		same bool
	}{
		{"type", held.Type == now.Type},
		{"loadBalancer", held.LoadBalancer == now.LoadBalancer},
		{"address", slices.Equal(held.Address, now.Address) && held.DHCP == now.DHCP},
		{"share", held.Share == now.Share},
		{"shareKey", held.ShareKey == now.ShareKey},
		{"class", held.Class == now.Class},
		{"ipFamilies", slices.Equal(held.IPFamilies, now.IPFamilies)},
	} {
		if !field.same {
			changed = append(changed, field.name)
		}
	}

	return changed
}

// liveSettings takes the pool's settings, but for those that only make sense with frozen ones that the claim does not have.
func liveSettings(claim Claim, pool config.Pool) resources.Settings {
	frozen, settings := pool.ClaimSettings()
	settings.Selector = claim.Settings.Selector

	// Declaring the address that the load balancer had picked moves nothing.
	if !slices.Equal(claim.Frozen.Address, frozen.Address) && (len(frozen.Address) == 0 || !slices.Equal(claim.Assigned, frozen.Address)) {
		settings.Advertise, settings.Hairpin, settings.AddressRanges = claim.Settings.Advertise, claim.Settings.Hairpin, claim.Settings.AddressRanges
	}

	if claim.Frozen.Share != pool.Share {
		settings.TrafficPolicy = claim.Settings.TrafficPolicy
	}

	if claim.Frozen.LoadBalancer != pool.LoadBalancer || claim.Frozen.Class != pool.Class {
		settings.Annotations, settings.Labels, settings.AllocateNodePorts = claim.Settings.Annotations, claim.Settings.Labels, claim.Settings.AllocateNodePorts
	}

	return settings
}

// EncodeClaim returns the value of resources.AnnotationClaim.
func EncodeClaim(claim Claim) string {
	return string(ensure.Value(json.Marshal(claim)))
}

// DecodeClaim reads the copy of a claim from the annotations of a Service or a patch request.
func DecodeClaim(annotations map[string]string) (Claim, bool) {
	var claim Claim

	if err := json.Unmarshal([]byte(annotations[resources.AnnotationClaim]), &claim); err != nil {
		return Claim{}, false
	}

	return claim, claim.MachineRequest != "" && claim.Frozen.Type != ""
}
