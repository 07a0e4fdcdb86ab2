// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package apiserver

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Addresses is the decision on where a set's API servers are reached.
type Addresses struct {
	Problem resources.Condition
	// Hosts are the load balancer's addresses or host names.
	Hosts []string
	// Endpoints are what clients connect to, as host:port.
	Endpoints []string
	// Names are those that the certificates need.
	Names    talosconfig.CertSANs
	Assigned []netip.Addr
}

// ChooseAddresses returns where a claim is reached. Where the Service shows nothing, the held hosts stand, else the declared ones.
// Host names are never resolved: clients look them up themselves, and check the certificate against the name.
func ChooseAddresses(claim Claim, held []string, network service.Network) Addresses {
	result := Addresses{Hosts: held, Assigned: claim.Assigned}
	declared := xslices.Map(claim.Frozen.Address, netip.Addr.String)

	var (
		addrs []netip.Addr
		names []string
	)

	if network.Service != nil {
		addrs, names = service.Ingress(network.Service)
	}

	if len(addrs) == 0 && len(names) > 0 {
		result.Hosts = slices.Concat(declared, names)
	} else {
		plain := service.AsMachineClaim(claim)
		plain.Settings.Advertise, plain.Endpoints = nil, service.WithPort(service.ParseAddrs(held), claim.Port)

		if len(claim.Settings.Advertise) > 0 {
			plain.Settings.AddressRanges = nil
		}

		found := service.ChooseAddresses(plain, network)
		result.Problem, result.Assigned = found.Problem, found.Assigned

		if reason := found.Problem.Reason; len(held) == 0 || (reason != resources.ReasonWaitingForAddress && reason != resources.ReasonAddressOutOfRange) {
			result.Hosts = xslices.Map(service.AddressesOf(found.Endpoints), netip.Addr.String)
		}

		if found.Problem.Reason == resources.ReasonWaitingForAddress {
			result.Problem.Cure = "Check that a load balancer serves this TCP Service's class and has `apiServer.address`, or any address, free."
		}

		if found.Problem.Reason == resources.ReasonAddressMismatch {
			result.Problem = resources.ReasonAddressMismatch.Because("apiServer.address declares %v, but the load balancer assigned %v", declared, addrs)
		}
	}

	used := claim.Settings.Advertise
	if len(used) == 0 {
		used = result.Hosts
	}

	result.Endpoints = xslices.Map(used, func(host string) string { return net.JoinHostPort(host, strconv.Itoa(int(claim.Port))) })
	result.Names = certificateNames(claim.Settings.Advertise, result.Hosts)

	return result
}

// certificateNames joins lists of hosts in one order and spelling, as each change of a patch restarts an API server.
func certificateNames(lists ...[]string) talosconfig.CertSANs {
	names := xslices.Map(slices.Concat(lists...), func(host string) string { return strings.ToLower(strings.TrimSuffix(host, ".")) })

	slices.Sort(names)

	return slices.Compact(names)
}

// CanPatchCertificate reports whether cluster.apiServer is known to be safe on a machine that was requested with this Talos version.
//
// What counts is the version that its cluster was created with, which the provider key cannot see. Omni requests a cluster's control planes
// with the cluster's version, which is no older than that. The machines of a set that somebody made by hand may join any cluster.
func CanPatchCertificate(machineSet, talosVersion string) bool {
	version, err := talosconfig.ParseVersion(talosVersion)

	return err == nil && version.HasLegacyAPIServer() && isControlPlanes(machineSet)
}

func isControlPlanes(machineSet string) bool {
	return strings.HasSuffix(machineSet, "-"+omni.ControlPlanesIDSuffix)
}

// ManualCertificatePatch returns what a person has to add where CanPatchCertificate says no. The other form is in it as a comment.
func ManualCertificatePatch(names talosconfig.CertSANs, talosVersion string) string {
	const (
		legacy   = "# For a cluster that was created before Talos 1.14, even if it was upgraded since:\n"
		document = "# For a cluster that was created on Talos 1.14 or later:\n"
	)

	comment := func(text string) string {
		return "# " + strings.ReplaceAll(strings.TrimSuffix(text, "\n"), "\n", "\n# ") + "\n"
	}

	if version, err := talosconfig.ParseVersion(talosVersion); err == nil && version.HasLegacyAPIServer() {
		return legacy + names.Legacy() + document + comment(names.Document())
	}

	return document + names.Document() + legacy + comment(names.Legacy())
}
