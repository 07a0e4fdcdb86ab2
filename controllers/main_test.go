// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// These tests call Run in their own process, against the stand-in for Omni over gRPC and one real Kubernetes API server.
package controllers_test

import (
	"log"
	"net"
	"testing"

	"github.com/omni-kubespan/omni-kubespan/controllers"
	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/dnsserver"
)

// tenPorts has ten ports at one declared address, so that machines are announced without anybody playing the load balancer.
const tenPorts = `
pools:
  public: {ports: 52000-52009, loadBalancer: metallb, address: 203.0.113.10, share: pool}
expose:
  - machineSet: "*"
`

var dns *dnsserver.Server

func TestMain(m *testing.M) {
	var err error

	if dns, err = dnsserver.Start(); err != nil {
		log.Fatal(err)
	}

	// A real Omni, if the environment names one, must still be found.
	if err = harness.RecordOmniHost(dns); err != nil {
		log.Fatal(err)
	}

	net.DefaultResolver = dns.Resolver() //nolint:reassign // it keeps the controllers' lookups on loopback

	harness.Main(m)
}

// poolWith exposes every set from one pool with the given fields.
func poolWith(fields string) string {
	return "pools:\n  public: {" + fields + "}\nexpose: [{machineSet: '*'}]\n"
}

func inNamespace(namespace string) func(*controllers.Options) {
	return func(options *controllers.Options) { options.Namespace = namespace }
}
