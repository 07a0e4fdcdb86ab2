// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package apiserver

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/apiserver/probe"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// view is what one set sees of the host cluster, of DNS and of its API servers. The set is woken when any of it changes.
type view struct {
	cache  *kube.Cache
	lookup service.Lookup
	// probe makes these the set's targets, and returns what is known of them.
	probe func([]netip.AddrPort) map[netip.AddrPort]probe.Result
	// waitToMove returns how long it is until the set may follow its Service to other hosts.
	waitToMove func() time.Duration
}

// keptBackends are the machines behind the Service, and what is wrong with them.
type keptBackends struct {
	backends []resources.APIServerBackend
	warnings []resources.Condition
	problem  resources.Condition
}

// keepBackends has the EndpointSlices hold the machines that answer. Its result is that of the write.
func keepBackends(
	ctx context.Context, cfg config.Backend, seen observed, around view, writer service.SliceWriter, svc *corev1.Service, names talosconfig.CertSANs,
) (keptBackends, step.Result) {
	current := xslices.Filter(around.cache.Slices(svc.Name), func(slice *discoveryv1.EndpointSlice) bool { return service.Owns(seen.provider, slice) })
	served, _ := service.Backends(svc, current)

	found := findBackends(cfg, seen, around.lookup, svc, served)
	probed := probeBackends(seen, around, found.backends, served, names)

	backends := serveBackends(slices.DeleteFunc(slices.Clone(probed), func(backend resources.APIServerBackend) bool {
		return slices.Contains(found.draining, backend.Address) && !mayDrain(backend, names)
	}), served)

	problem, warning := judgeBackends(backends)

	var result step.Result

	if svc.DeletionTimestamp == nil {
		result = writer.EnsureSlices(ctx, desiredSlices(svc, backends))
	}

	if !result.OK() {
		// This pass's verdict comes first, as it is the newer.
		backends = append(backends, unremovedBackends(served, backends, probed)...)
		backends = append(backends, unremovedBackends(served, backends, seen.status().Backends)...)
	}

	return keptBackends{backends: backends, warnings: append(found.warnings, warning), problem: cmp.Or(service.NeedsPods(svc), problem)}, result
}

// foundBackends are the addresses to probe. Those that are draining are among them only because the Service already leads there.
type foundBackends struct {
	backends []resources.APIServerBackend
	draining []netip.Addr
	warnings []resources.Condition
}

func findBackends(cfg config.Backend, seen observed, lookup service.Lookup, svc *corev1.Service, served []netip.Addr) foundBackends {
	var (
		found          foundBackends
		withoutAddress []resource.ID
		awaited        bool
	)

	before := seen.status()

	for _, machine := range seen.members {
		addrs := machine.exposure.Backends
		link, reached := machine.exposure.Link(resources.LinkBackend)

		switch {
		case link.State == resources.LinkUnused:
			var warning resources.Condition

			addrs, warning = staticAddresses(cfg, before, lookup, machine)
			found.warnings = append(found.warnings, warning)
		case !reached && len(addrs) == 0:
			addrs = recordedAddresses(before, machine)
			broken := slices.ContainsFunc(machine.exposure.Links, func(link resources.Link) bool { return link.State == resources.LinkBroken })
			awaited = awaited || (len(addrs) == 0 && !broken)
		case len(addrs) == 0:
			withoutAddress = append(withoutAddress, machine.RequestID)
		}

		for _, addr := range service.Forwardable(svc, addrs) {
			found.backends = append(found.backends, resources.APIServerBackend{MachineRequest: machine.RequestID, Address: addr})
		}
	}

	for _, backend := range unmatchedBackends(served, found.backends, before.Backends, withoutAddress) {
		found.backends = append(found.backends, backend)

		// Omni may have lost its state, and an exposure be on its way back: an address that we cannot match may be that machine's.
		if !awaited {
			found.draining = append(found.draining, backend.Address)
		}
	}

	return found
}

func recordedAddresses(before resources.APIServerEndpointSpec, machine member) []netip.Addr {
	own := xslices.Filter(before.Backends, func(backend resources.APIServerBackend) bool { return backend.MachineRequest == machine.RequestID })

	return xslices.Map(own, func(backend resources.APIServerBackend) netip.Addr { return backend.Address })
}

// staticAddresses returns `backend.addresses` for a machine of a Static pool, whose exposure has no Service to tell them.
// The recorded ones stand while a name has no answer, and where the config names none any more.
func staticAddresses(cfg config.Backend, before resources.APIServerEndpointSpec, lookup service.Lookup, machine member) ([]netip.Addr, resources.Condition) {
	held := recordedAddresses(before, machine)

	hosts, err := cfg.RenderAddresses(machine.Machine.Machine)
	if err != nil {
		return held, resources.ReasonInvalidBackend.Because("%s: %v", machine.RequestID, err)
	}

	if len(hosts) == 0 {
		return held, resources.Condition{}
	}

	var pending bool

	addrs, warning := service.ResolveAll(hosts, held, lookup.Noting(&pending))
	if !pending {
		return addrs, warning
	}

	for _, recorded := range before.Warnings {
		if recorded.Reason == resources.ReasonHostNotResolved {
			return addrs, recorded
		}
	}

	return addrs, resources.Condition{}
}

// probeBackends fills in what the probes have shown. Where they have shown nothing yet, as after a restart, what was recorded stands.
func probeBackends(seen observed, around view, backends []resources.APIServerBackend, served []netip.Addr, names []string) []resources.APIServerBackend {
	target := func(backend resources.APIServerBackend) netip.AddrPort {
		return netip.AddrPortFrom(backend.Address, resources.APIServerPort)
	}

	before, results := seen.status(), around.probe(xslices.Map(backends, target))

	return xslices.Map(backends, func(backend resources.APIServerBackend) resources.APIServerBackend {
		result := results[target(backend)]
		backend.Probe = result.Verdict

		if i := slices.IndexFunc(before.Backends, func(old resources.APIServerBackend) bool {
			return old.Address == backend.Address && (old.MachineRequest == backend.MachineRequest || old.MachineRequest == "")
		}); i >= 0 {
			recorded := before.Backends[i]

			// A record that the slices contradict is a backup's, and the address may since have gone to another cluster's machine.
			if outdated := recorded.Serving && !slices.Contains(served, backend.Address); !outdated || result.Verdict != resources.ProbeUnknown {
				backend.Probe = cmp.Or(result.Verdict, recorded.Probe)
				backend.Certified = recorded.Certified && slices.Equal(before.CertificateNames, names)
			}
		}

		if result.Certificate != nil && result.Verdict == resources.ProbeAnswers {
			backend.Certified = len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool { return result.Certificate.VerifyHostname(name) != nil })
		}

		return backend
	})
}
