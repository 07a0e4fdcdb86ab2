// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package guests

import (
	"net/netip"
	"time"

	"github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/resource/protobuf"
	"github.com/siderolabs/talos/pkg/machinery/resources/kubespan"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// talosAPI is what Omni's Talos proxy leads to.
type talosAPI struct {
	v1alpha1.UnimplementedStateServer

	guests *Guests
}

func (t *talosAPI) List(request *v1alpha1.ListRequest, stream v1alpha1.State_ListServer) error {
	if request.GetNamespace() != kubespan.NamespaceName || request.GetType() != kubespan.PeerStatusType {
		return status.Errorf(codes.Unimplemented, "the stand-in's machines have no %s", request.GetType())
	}

	cluster, node := metadata.ValueFromIncomingContext(stream.Context(), "context"), metadata.ValueFromIncomingContext(stream.Context(), "node")
	if len(cluster) != 1 || len(node) != 1 {
		return status.Error(codes.InvalidArgument, "a machine's resources are read with one cluster and one node")
	}

	peers, err := t.guests.peers(cluster[0], node[0])
	if err != nil {
		return err
	}

	for _, peer := range peers {
		encoded, err := protobuf.FromResource(peer)
		if err != nil {
			return err
		}

		wire, err := encoded.Marshal()
		if err != nil {
			return err
		}

		if err = stream.Send(&v1alpha1.ListResponse{Resource: wire}); err != nil {
			return err
		}
	}

	return nil
}

func (g *Guests) peers(cluster, uuid string) ([]*kubespan.PeerStatus, error) {
	g.mu.Lock()
	defer g.mu.Unlock()

	self := g.machines[uuid]
	if self == nil || self.Cluster != cluster || self.Disconnected {
		return nil, status.Errorf(codes.Unavailable, "no connection to node %s of cluster %s", uuid, cluster)
	}

	var peers []*kubespan.PeerStatus

	for _, other := range g.machines {
		if other == self || other.Cluster != cluster || other.Undiscovered || !self.runsKubeSpan() || !other.runsKubeSpan() {
			continue
		}

		peer := kubespan.NewPeerStatus(kubespan.NamespaceName, "key-of-"+other.UUID)
		spec := peer.TypedSpec()
		spec.Label, spec.LastUsedEndpoint, spec.State = other.Hostname, other.endpointFor(self), kubespan.PeerStateDown

		if !self.Firewalled && !other.Firewalled {
			spec.State, spec.Endpoint, spec.LastHandshakeTime = kubespan.PeerStateUp, spec.LastUsedEndpoint, time.Now()
		}

		peers = append(peers, peer)
	}

	return peers, nil
}

// endpointFor has machines that announce endpoints, as neighbours do, use each other's last, and all others the first.
func (m *guest) endpointFor(peer *guest) netip.AddrPort {
	switch announced := m.running.KubespanConfig().ExtraAnnouncedEndpoints(); {
	case len(announced) == 0:
		return netip.MustParseAddrPort("198.51.100.99:51820")
	case len(peer.running.KubespanConfig().ExtraAnnouncedEndpoints()) > 0:
		return announced[len(announced)-1]
	default:
		return announced[0]
	}
}

func (m *guest) runsKubeSpan() bool {
	return m.running != nil && m.running.NetworkKubeSpanConfig() != nil && m.running.NetworkKubeSpanConfig().Enabled()
}
