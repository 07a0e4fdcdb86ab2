// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

//go:build e2e && linux

package e2e_test

import (
	"fmt"
	"os/exec"
	"slices"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

// edge is the way into the host cluster, which is open only for what is in use. MetalLB's speaker withdraws an address with its last
// Service, and the administrator firewalls the node ports after the last NodePort Service. Both end flows that conntrack would keep.
type edge struct {
	site  *site
	rules string
}

// update brings the node's firewall in line with the Services as they are now. The next site's node is open again.
func (e *edge) update() {
	e.site.t.Helper()

	rules := "add table ip edge; add chain ip edge in { type filter hook prerouting priority raw; }; flush chain ip edge in"
	add := func(format string, args ...any) {
		rules += "; add rule ip edge in iifname " + outsideLAN.bridge + " " + fmt.Sprintf(format, args...)
	}

	services := e.site.Services()

	for _, service := range services {
		for _, ingress := range service.Status.LoadBalancer.Ingress {
			add("ip daddr %s accept", ingress.IP)
		}
	}

	add("ip daddr %s drop", loadBalancerRanges[0])

	if !slices.ContainsFunc(services, func(service corev1.Service) bool { return service.Spec.Type == corev1.ServiceTypeNodePort }) {
		add("ip daddr %s udp dport 30000-32767 drop", outsideLAN.ranges.addresses(1)[0])
	}

	if rules != e.rules {
		_, err := output(exec.Command("nft", rules))
		require.NoError(e.site.t, err)

		e.rules = rules
	}
}
