// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package omnistate

import (
	"context"
	"time"

	"github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/safe"
	stateclient "github.com/cosi-project/runtime/pkg/state/protobuf/client"
	"github.com/siderolabs/omni/client/pkg/client"
	"github.com/siderolabs/talos/pkg/machinery/resources/kubespan"
	"google.golang.org/grpc/metadata"
)

// peerTimeout is how long a machine may take to answer.
const peerTimeout = 10 * time.Second

// ReadPeers asks a machine for its KubeSpan peers, through Omni's Talos proxy.
func ReadPeers(ctx context.Context, omniClient *client.Client, cluster, machine string) (safe.List[*kubespan.PeerStatus], error) {
	// Talos serves its resources for one node a call, which takes the header "node" and not the client's "nodes".
	ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(ctx, "node", machine), peerTimeout)
	defer cancel()

	return safe.StateListAll[*kubespan.PeerStatus](ctx, stateclient.NewAdapter(v1alpha1.NewStateClient(omniClient.Talos().WithCluster(cluster))))
}
