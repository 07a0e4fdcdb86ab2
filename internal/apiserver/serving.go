// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package apiserver

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// serveBackends returns the backends with Serving set for those that the EndpointSlices are to hold.
//
// An address gets in only by answering. One that is in stays while there is no verdict on it, and also while nothing comes back from it
// and no other of its family answers: it may be this process that is cut off, and an empty Service helps nobody.
// One whose certificate lacks the names is left out while another of its family answers with them, as clients would refuse it.
func serveBackends(backends []resources.APIServerBackend, served []netip.Addr) []resources.APIServerBackend {
	answering, certified := map[resources.IPFamily]bool{}, map[resources.IPFamily]bool{}

	for _, backend := range backends {
		if backend.Probe == resources.ProbeAnswers {
			family := resources.FamilyOf(backend.Address)
			answering[family], certified[family] = true, certified[family] || backend.Certified
		}
	}

	return xslices.Map(backends, func(backend resources.APIServerBackend) resources.APIServerBackend {
		family := resources.FamilyOf(backend.Address)
		usable := backend.Probe == resources.ProbeAnswers && (backend.Certified || !certified[family])
		inDoubt := backend.Probe == resources.ProbeUnknown || (backend.Probe == resources.ProbeUnreachable && !answering[family])
		backend.Serving = usable || (inDoubt && slices.Contains(served, backend.Address))

		return backend
	})
}

// unmatchedBackends returns the served addresses that no machine shows now, and of which we cannot tell that they are over.
// One may be that of a machine without an address, whose KubeSpan Service is being restored. Or it was never recorded, being younger than Omni's backup.
func unmatchedBackends(served []netip.Addr, matched, recorded []resources.APIServerBackend, withoutAddress []resource.ID) []resources.APIServerBackend {
	var unmatched []resources.APIServerBackend

	for _, addr := range served {
		hasAddress := func(backend resources.APIServerBackend) bool { return backend.Address == addr }
		backend := resources.APIServerBackend{Address: addr}

		if i := slices.IndexFunc(recorded, hasAddress); i >= 0 {
			backend.MachineRequest = recorded[i].MachineRequest
		}

		if !slices.ContainsFunc(matched, hasAddress) && (backend.MachineRequest == "" || slices.Contains(withoutAddress, backend.MachineRequest)) {
			unmatched = append(unmatched, backend)
		}
	}

	return unmatched
}

// unremovedBackends returns the recorded backends that are over, but that the Service still leads to, as the write that removes them failed.
// Without its record such an address would pass for an unmatched one, and stay for as long as it answers.
func unremovedBackends(served []netip.Addr, wanted, recorded []resources.APIServerBackend) []resources.APIServerBackend {
	return xslices.Filter(recorded, func(old resources.APIServerBackend) bool {
		return slices.Contains(served, old.Address) &&
			!slices.ContainsFunc(wanted, func(backend resources.APIServerBackend) bool { return backend.Address == old.Address })
	})
}

// mayDrain reports whether an unmatched address stays. It goes at the first doubt, as its next user may be another cluster's API server.
func mayDrain(backend resources.APIServerBackend, names []string) bool {
	return backend.Probe == resources.ProbeUnknown || (backend.Probe == resources.ProbeAnswers && (backend.Certified || len(names) == 0))
}

// desiredSlices returns one EndpointSlice for each family of the Service, with the backends that are serving.
func desiredSlices(svc *corev1.Service, backends []resources.APIServerBackend) []*discoveryv1.EndpointSlice {
	var addrs []netip.Addr

	for _, backend := range backends {
		if backend.Serving {
			addrs = append(addrs, backend.Address)
		}
	}

	slices.SortFunc(addrs, netip.Addr.Compare)
	addrs = slices.Compact(addrs)

	return xslices.Map(svc.Spec.IPFamilies, func(family corev1.IPFamily) *discoveryv1.EndpointSlice {
		return service.EndpointSlice(svc, family, service.OfFamilies(addrs, []resources.IPFamily{resources.IPFamily(family)}))
	})
}

// judgeBackends says why no API server is known to be behind the Service, or else which machines are left out.
func judgeBackends(backends []resources.APIServerBackend) (problem, warning resources.Condition) {
	list := func(keep func(resources.APIServerBackend) bool) string {
		return strings.Join(xslices.Map(xslices.Filter(backends, keep), func(backend resources.APIServerBackend) string {
			return fmt.Sprintf("%s (%s)", cmp.Or(backend.MachineRequest, "an unknown machine"), backend.Address)
		}), ", ")
	}

	having := func(result resources.ProbeResult) string {
		return list(func(backend resources.APIServerBackend) bool { return backend.Probe == result })
	}

	// A VM that migrates has two pods, and answers in one of them.
	answering, failing := having(resources.ProbeAnswers), list(func(backend resources.APIServerBackend) bool {
		return (backend.Probe == resources.ProbeRefuses || backend.Probe == resources.ProbeUnreachable) && !answersElsewhere(backend, backends)
	})

	switch {
	case len(backends) == 0:
		problem = resources.ReasonNoAPIServer.Because("no machine of the set has a backend address of the Service's IP families")
	case answering != "" && failing != "":
		warning = resources.ReasonAPIServerDown.Because("no answer on port %d from %s", resources.APIServerPort, failing)
	case answering != "":
	case having(resources.ProbeUnreachable) != "":
		problem = resources.ReasonAPIServersUnreachable.Because("this process gets nothing back from port %d of %s; those that answered before stay in the Service",
			resources.APIServerPort, having(resources.ProbeUnreachable))
	case failing != "":
		problem = resources.ReasonNoAPIServer.Because("no API server is on port %d of %s", resources.APIServerPort, failing)
	default:
		problem = resources.ReasonNoAPIServer.Because("the probes of %s have no result yet", having(resources.ProbeUnknown))
	}

	return problem, warning
}

func answersElsewhere(backend resources.APIServerBackend, backends []resources.APIServerBackend) bool {
	return backend.MachineRequest != "" && slices.ContainsFunc(backends, func(other resources.APIServerBackend) bool {
		return other.MachineRequest == backend.MachineRequest && other.Probe == resources.ProbeAnswers &&
			resources.FamilyOf(other.Address) == resources.FamilyOf(backend.Address)
	})
}
