// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package main

import (
	"bytes"
	"context"
	"net/netip"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
)

// moves has the load balancer move Services, one at a time. Each clock starts before the write to the Service, so it includes that write.
// The count of earlier moves makes each address a new one for its machine.
func (s *site) moves(ctx context.Context, p *product, n, earlier int) ([]time.Duration, error) {
	took := make([]time.Duration, 0, n)

	for i := earlier; i < earlier+n; i++ {
		machine, addr := s.machines[i%len(s.machines)], netip.AddrFrom4([4]byte{198, 51, 100, byte(1 + i/len(s.machines)%250)})

		select {
		case <-s.journal.patchUpdated:
		default:
		}

		started := time.Now()

		if _, err := s.assign(ctx, machine, addr); err != nil {
			return nil, err
		}

		for {
			update, err := await(ctx, p, s.journal.patchUpdated)
			if err != nil {
				return nil, err
			}

			if update.patch.Metadata().ID() == provider.PatchID(machine) && announces(update.patch, addr) {
				took = append(took, update.at.Sub(started))

				break
			}
		}
	}

	return took, nil
}

func announces(wire resource.Resource, addr netip.Addr) bool {
	decoded, err := sandbox.Decode(wire)

	patch, ok := decoded.(*infra.ConfigPatchRequest)
	if err != nil || !ok {
		return false
	}

	return bytes.Contains(omnistate.PatchData(patch), []byte(addr.String()+":"))
}

// bareWrites updates patch requests with what they hold already, one at a time. Only the update is timed.
func (s *site) bareWrites(ctx context.Context, n int) ([]time.Duration, error) {
	clients, err := s.dial()
	if err != nil {
		return nil, err
	}

	defer clients.omni.Close()

	took := make([]time.Duration, 0, n)

	for i := range n {
		patch, err := omnistate.Find(ctx, clients.omni.State, infra.NewConfigPatchRequest(provider.PatchID(s.machines[i%len(s.machines)])))
		if err != nil {
			return nil, err
		}

		started := time.Now()

		if err = clients.update(ctx, patch, patch); err != nil {
			return nil, err
		}

		took = append(took, time.Since(started))
	}

	return took, nil
}
