// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package resources

import "net/netip"

// Announcement is what a machine announces beside its outside endpoints. It is chosen with the machine's first patch.
// It stays zero for a machine whose first patch was written by a release that had no such choice.
type Announcement struct {
	Mode EndpointsMode `json:"mode,omitempty" yaml:"mode,omitempty" protobuf:"1"`
	// Obstacle says why the mode is EndpointsAll, unless the config asked for that.
	Obstacle Obstacle `json:"obstacle,omitempty" yaml:"obstacle,omitempty" protobuf:"2"`
	// ClusterEndpoints are the Service's cluster IPs with its port. A restored Service asks for them again.
	ClusterEndpoints []netip.AddrPort `json:"clusterEndpoints,omitempty" yaml:"clusterEndpoints,omitempty" protobuf:"3"`
}

// EndpointsMode says whether a machine announces its own addresses.
type EndpointsMode string

// The values of kubespan.endpoints.
const (
	// EndpointsStable hides them, and announces the Service's cluster IP in their place.
	EndpointsStable EndpointsMode = "stable"
	// EndpointsAll announces them beside the outside endpoints.
	EndpointsAll EndpointsMode = "all"
)

// Obstacle is what keeps a machine from EndpointsStable.
type Obstacle string

// The obstacles.
const (
	ObstacleNotAPod         Obstacle = "NotAPod"
	ObstacleExternalService Obstacle = "ExternalService"
	ObstacleOwnFilter       Obstacle = "OwnFilter"
	ObstacleFormUnknown     Obstacle = "FormUnknown"
	ObstacleFormChanged     Obstacle = "FormChanged"
	ObstacleNoPath          Obstacle = "NoPathToNeighbours"
	ObstacleJoinedEarlier   Obstacle = "JoinedEarlier"
)
