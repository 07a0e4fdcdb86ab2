// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package move takes what runs to where its rule now says, one machine of a set at a time: where that is, whose turn it is, and when it is over.
package move

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Target returns the claim that the config gives a machine which holds one. The selection must be OK.
// It keeps the port where it can, else takes that of an earlier claim of the machine. Failing both, its port is zero.
func Target(
	cfg config.Config, selection allocator.Selection, machine allocator.Machine, held allocator.Claim, earlier ...allocator.Claim,
) (allocator.Claim, error) {
	target, err := allocator.NewClaim(cfg, selection.Pool, machine)

	// A selector that works is not traded for one that may not.
	if allocator.HasService(held.Frozen.Type) && allocator.HasService(target.Frozen.Type) {
		target.Settings.Selector, err = held.Settings.Selector, nil
	}

	candidates := allocator.Candidates(cfg, selection)

	for _, own := range append([]allocator.Claim{held}, earlier...) {
		anyNodePort := candidates.IsZero() && own.Frozen.Type == resources.PoolNodePort && target.Frozen.Type == resources.PoolNodePort

		if own.Frozen.Type != resources.PoolExternal && (anyNodePort || candidates.Contains(own.Port)) {
			target.Port = own.Port

			break
		}
	}

	if held.Pool == target.Pool && len(allocator.ChangedFields(held.Frozen, target.Frozen)) == 0 {
		target.Assigned = held.Assigned
	}

	target.Announcement = held.Announcement

	return target, err
}

// Changes says in what two claims differ that only a move can change. A claim without a port yet can get any.
func Changes(from, to allocator.Claim) []string {
	var changes []string

	if from.Pool != to.Pool {
		changes = append(changes, fmt.Sprintf("pool %s to %s", from.Pool, to.Pool))
	}

	for _, field := range allocator.ChangedFields(from.Frozen, to.Frozen) {
		switch field {
		case "type":
			field = fmt.Sprintf("type %s to %s", from.Frozen.Type, to.Frozen.Type)
		case "address":
			field = fmt.Sprintf("address %s to %s", addressOf(from.Frozen), addressOf(to.Frozen))
		default:
			// These go without saying beside another pool or type.
			if from.Pool != to.Pool || from.Frozen.Type != to.Frozen.Type {
				continue
			}
		}

		changes = append(changes, field)
	}

	switch {
	case from.Port == 0, from.Port == to.Port, to.Frozen.Type == resources.PoolExternal:
	case to.Port == 0:
		changes = append(changes, fmt.Sprintf("port %d to another", from.Port))
	default:
		changes = append(changes, fmt.Sprintf("port %d to %d", from.Port, to.Port))
	}

	return changes
}

// Describe says what a move changes. The mode is empty unless the machine gets another.
func Describe(from, to allocator.Claim, newMode resources.EndpointsMode) string {
	changes := Changes(from, to)

	if newMode != "" {
		changes = append(changes, "kubespan.endpoints to "+string(newMode))
	}

	return strings.Join(changes, ", ")
}

func addressOf(frozen resources.FrozenSettings) string {
	switch {
	case frozen.DHCP:
		return "DHCP"
	case len(frozen.Address) == 0:
		return "any"
	default:
		return fmt.Sprint(frozen.Address)
	}
}

// Obstacle says why no load balancer would serve the target, if the claims alone show that.
func Obstacle(provider resources.Provider, from, to allocator.Claim) resources.Condition {
	oldKey, newKey := service.SharingKey(provider, from), service.SharingKey(provider, to)
	common := slices.IndexFunc(to.Frozen.Address, func(addr netip.Addr) bool {
		return slices.Contains(from.Assigned, addr) || slices.Contains(from.Frozen.Address, addr)
	})

	if common < 0 || oldKey == "" || oldKey == newKey || to.Frozen.Type != resources.PoolLoadBalancer {
		return resources.Condition{}
	}

	problem := Blocked("%s is shared under the key %s, and a load balancer gives it to no Service with another", to.Frozen.Address[common], oldKey)
	problem.Cure = "Set `share: pool` and `shareKey: " + oldKey + "` on the pool, or move to another address."

	return problem
}

// Blocked says why a move cannot start.
func Blocked(format string, args ...any) resources.Condition {
	return resources.ReasonMoveBlocked.Because("it cannot move: "+format, args...)
}

// BlockedBy says the same of another condition, if there is one, with its cure.
func BlockedBy(cause resources.Condition) resources.Condition {
	if cause.Reason == "" {
		return cause
	}

	blocked := Blocked("%s", cause.Message)
	blocked.Cure = cmp.Or(cause.Cure, blocked.Cure)

	return blocked
}
