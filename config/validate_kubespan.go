// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package config

import (
	"slices"
	"time"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	kubeSpanField field = "kubespan"

	minMTU            = 1280
	maxMTU            = 65535
	maxDirectNetworks = 8
	maxPeerInterval   = Interval(time.Hour)
)

func (r *report) checkKubeSpan(k KubeSpan) {
	checkEnum(r, kubeSpanField.key("enable"), k.Enable)

	if k.MTU != 0 && (k.MTU < minMTU || k.MTU > maxMTU) {
		r.add(kubeSpanField.key("mtu"),
			"%d is outside %d to %d; use the MTU of the machines' link less 80, such as 1320 for a link of 1400", k.MTU, minMTU, maxMTU)
	}

	if k.Endpoints != "" {
		checkEnum(r, kubeSpanField.key("endpoints"), k.Endpoints)
	}

	if k.HideLocalEndpoints && k.Endpoints == resources.EndpointsAll {
		r.contradictsEndpoints(k)
	}

	if k.PeerInterval < Never || k.PeerInterval > maxPeerInterval {
		r.add(kubeSpanField.key("peerInterval"), "%s is not between 0 and 1h; write an interval such as 5m, or never", time.Duration(k.PeerInterval))
	}

	at, networks := kubeSpanField.key("directNetworks"), k.Direct()

	if len(networks) > maxDirectNetworks {
		r.add(at, "has %d entries, past the limit of %d; name the host's whole pod network, not each node's part", len(networks), maxDirectNetworks)

		return
	}

	r.checkSourceRanges(at, networks)

	for i, network := range networks {
		if network.Bits() == 0 {
			r.add(at.index(i), "%s would send the traffic to workers past the tunnel too; name only the VMs' network, as in 10.244.0.0/16", network)
		} else if first := slices.Index(networks, network); first < i && network.IsValid() {
			r.add(at.index(i), "repeats %s; keep one", at.index(first))
		}
	}
}

func (r *report) contradictsEndpoints(k KubeSpan) {
	r.add(kubeSpanField.key("hideLocalEndpoints"),
		"%t contradicts %s, which is %s; remove this", k.HideLocalEndpoints, kubeSpanField.key("endpoints"), k.Endpoints)
}
