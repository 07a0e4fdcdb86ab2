// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package config_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/config"
)

const (
	k3s, aws        = "loadBalancer: k3s", "loadBalancer: aws"
	ipTargets       = "annotations: {service.beta.kubernetes.io/aws-load-balancer-nlb-target-type: ip}"
	instanceTargets = "annotations: {service.beta.kubernetes.io/aws-load-balancer-nlb-target-type: instance}"
	oldIPTargets    = "annotations: {service.beta.kubernetes.io/aws-load-balancer-type: nlb-ip}"
	autoMode        = "class: eks.amazonaws.com/nlb"
	someNodes       = "labels: {svccontroller.k3s.cattle.io/lbpool: a}"
	noNodePorts     = "allocateNodePorts: false"
	notPods         = "backend: {addresses: '{{ .RequestID }}.example.net'}\n"
)

func apiServerRule(machineSet, fields string) string {
	return "machineSet: '" + machineSet + "', apiServer: {" + aRange + ", " + fields + "}"
}

// twoPools returns a k3s pool, a second one with the given fields, and an API server endpoint on one port in each.
func twoPools(fields string) string {
	return "pools:\n  default: {" + k3s + ", " + someNodes + "}\n  b: {ports: 1-9, " + fields + "}\n" +
		rules(apiServerRule("a", "port: 7443"), apiServerRule("b", "port: 7443, pool: b"))
}

func TestRefusedAsNoPacketWouldArrive(t *testing.T) {
	for _, test := range []struct{ text, message string }{
		{pool(k3s) + rules(apiServerRule("a", "")), "line 5: expose[0].apiServer.port: pools.p.loadBalancer (line 3) is k3s, which takes the port 6443 on the nodes away"},
		{pool(k3s, someNodes) + rules(apiServerRule("a", "port: 10250")), "the port 10250 on the nodes away"},
		{pool(k3s) + rules(apiServerRule("a*", "port: 7443")), "expose[0].machineSet (line 5) is a glob"},
		{pool(k3s) + rules(apiServerRule("a", "port: 7443"), apiServerRule("b", "port: 7443")), "7443 on the nodes, and expose[0].apiServer (line 5) has it"},
		{twoPools(k3s), "has it already"},

		{pool(aws, ipTargets) + rules(apiServerRule("a", "")), "line 6: expose[0].apiServer.pool: pools.p (line 2) has ip targets"},
		{pool(aws, oldIPTargets) + rules(apiServerRule("a", "")), "has ip targets"},
		{pool(aws, autoMode) + rules(apiServerRule("a", "")), "has ip targets"},
		{pool(ipTargets) + rules(apiServerRule("a", "")), "has ip targets"},
		{pool(aws, ipTargets) + notPods, `line 4: pools.p.annotations["service.beta.kubernetes.io/aws-load-balancer-nlb-target-type"]: with ip targets`},
		{pool(aws, noNodePorts), "line 4: pools.p.allocateNodePorts: AWS sends traffic to the node port unless"},
		{pool(instanceTargets, noNodePorts), "to the node port"},

		{pool("trafficPolicy: Local") + notPods, "line 3: pools.p.trafficPolicy: with Local a node forwards only to its own pods, and the machines of backend.addresses (line 4)"},
		{pool("type: NodePort", "advertise: a.example", "trafficPolicy: Local") + notPods, "forwards only to its own pods"},
		{pool("type: External", "trafficPolicy: Local") + notPods, "means nothing"},
	} {
		_, err := config.Parse([]byte(test.text))
		require.ErrorContains(t, err, test.message, test.text)
		assert.NotContains(t, err.Error(), "\n")
		assert.Contains(t, err.Error(), "; ", "a cure follows the cause")
	}
}

func TestAcceptedAsPacketsArrive(t *testing.T) {
	for _, text := range []string{
		pool(k3s) + rules(apiServerRule("a", "port: 7443"), apiServerRule("b", "port: 7444"), "machineSet: '*'"),
		pool(k3s, "ports: 6000-11000"),
		pool(k3s, someNodes) + rules(apiServerRule("a", "")),
		twoPools(k3s + ", labels: {svccontroller.k3s.cattle.io/lbpool: b}"),
		twoPools("loadBalancer: metallb"),
		pool(aws) + rules(apiServerRule("a*", "")) + notPods,
		pool(aws, autoMode, instanceTargets) + rules(apiServerRule("a", "")),
		pool(aws, ipTargets, noNodePorts),
		pool(aws, oldIPTargets, noNodePorts),
		pool(aws, autoMode, noNodePorts),
		pool(noNodePorts),
		"pools: {default: {" + aws + ", " + ipTargets + "}, api: {ports: 1, " + aws + "}}\n" + rules(apiServerRule("a", "pool: api")),
		apiServerPool("trafficPolicy: Local") + notPods,
	} {
		_, err := config.Parse([]byte(text))
		assert.NoError(t, err, text)
	}
}
