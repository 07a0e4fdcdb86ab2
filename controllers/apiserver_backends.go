// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/gen/xslices"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/apiserver"
	"github.com/omni-kubespan/omni-kubespan/internal/dns"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// disagreementInterval is how often two instances whose probes disagree may overrule each other.
const disagreementInterval = time.Minute

type verdicts map[netip.Addr]resources.ProbeResult

// keepBackends has the EndpointSlices hold the machines that answer.
func (p *apiServerPass) keepBackends(ctx context.Context) error {
	current := xslices.Filter(p.cache.Slices(p.service.Name), func(slice *discoveryv1.EndpointSlice) bool { return service.Owns(p.provider, slice) })

	served, _ := service.Backends(p.service, current)
	backends, lingering := p.findBackends(served)

	probed := p.probe(backends, served)

	backends = slices.DeleteFunc(slices.Clone(probed), func(backend resources.APIServerBackend) bool {
		return slices.Contains(lingering, backend.Address) && !apiserver.MayLinger(backend, p.status.CertificateNames)
	})

	p.status.Backends = apiserver.ServeBackends(backends, current)

	problem, warning := apiserver.JudgeBackends(p.status.Backends)

	if err := p.writeSlices(ctx, current); isStale(err) {
		return err
	} else if err != nil {
		p.problem(p.kubeProblem(err))

		// This pass's verdict comes first, as an older one would pass for another instance's.
		p.status.Backends = append(p.status.Backends, apiserver.UnremovedBackends(served, p.status.Backends, probed)...)
		p.status.Backends = append(p.status.Backends, apiserver.UnremovedBackends(served, p.status.Backends, p.before.Backends)...)
	}

	p.problem(problem)
	p.warn(warning)

	return nil
}

func (p *apiServerPass) writeSlices(ctx context.Context, current []*discoveryv1.EndpointSlice) error {
	if p.service.DeletionTimestamp != nil {
		return nil
	}

	for _, slice := range apiserver.APIServerSlices(p.service, p.status.Backends) {
		if sliceUpToDate(current, slice) {
			continue
		}

		if err := p.writeSlice(ctx, slice); err != nil {
			return err
		}
	}

	return nil
}

// findBackends returns the addresses to probe. Those that linger are among them only because the Service already leads there.
func (p *apiServerPass) findBackends(served []netip.Addr) (backends []resources.APIServerBackend, lingering []netip.Addr) {
	var (
		bereft  []resource.ID
		awaited bool
	)

	for _, member := range p.members {
		addrs := member.exposure.Backends
		link, reached := member.exposure.Link(resources.LinkBackend)

		switch {
		case link.State == resources.LinkUnused:
			addrs = p.configuredAddresses(member)
		case !reached && len(addrs) == 0:
			addrs = p.addressesBefore(member)
			awaited = awaited || (len(addrs) == 0 && !slices.ContainsFunc(member.exposure.Links, isBroken))
		case len(addrs) == 0:
			bereft = append(bereft, member.RequestID)
		}

		for _, addr := range apiserver.UsableBackends(p.service, addrs) {
			backends = append(backends, resources.APIServerBackend{MachineRequest: member.RequestID, Address: addr})
		}
	}

	for _, backend := range apiserver.UnplacedBackends(served, backends, p.before.Backends, bereft) {
		backends = append(backends, backend)

		// Omni may have lost its state, and an exposure be on its way back: an address that we cannot place may be that machine's.
		if !awaited {
			lingering = append(lingering, backend.Address)
		}
	}

	return backends, lingering
}

func (p *apiServerPass) addressesBefore(member apiServerMember) []netip.Addr {
	var addrs []netip.Addr

	for _, backend := range p.before.Backends {
		if backend.MachineRequest == member.RequestID {
			addrs = append(addrs, backend.Address)
		}
	}

	return addrs
}

// configuredAddresses returns `backend.addresses` for a machine of a Static pool, whose exposure has no Service to tell them.
func (p *apiServerPass) configuredAddresses(member apiServerMember) []netip.Addr {
	held := p.addressesBefore(member)

	hosts, err := p.cfg.Backend.RenderAddresses(member.Machine.Machine)
	if err != nil {
		p.warn(resources.ReasonInvalidBackend.Because("%s: %v", member.RequestID, err))

		return held
	}

	pending := false

	addrs, problem := apiserver.ResolveBackends(hosts, held, func(name string) dns.Answer {
		p.waker.Await(topicHost(name), p.set)

		answer := p.resolver.Lookup(name)
		pending = pending || answer.Pending

		return answer
	})

	if !pending {
		p.warn(problem)

		return addrs
	}

	for _, warning := range p.before.Warnings {
		if warning.Reason == resources.ReasonHostNotResolved {
			p.warn(warning)
		}
	}

	return addrs
}

// probe fills in what the probes have shown. Where they have shown nothing yet, as after a restart, what was recorded stands.
func (p *apiServerPass) probe(backends []resources.APIServerBackend, served []netip.Addr) []resources.APIServerBackend {
	target := func(backend resources.APIServerBackend) netip.AddrPort {
		return netip.AddrPortFrom(backend.Address, resources.APIServerPort)
	}

	results := p.prober.Follow(p.set, xslices.Map(backends, target))
	p.verdicts = verdicts{}

	return xslices.Map(backends, func(backend resources.APIServerBackend) resources.APIServerBackend {
		result := results[target(backend)]
		p.verdicts[backend.Address] = result.Verdict

		if i := slices.IndexFunc(p.before.Backends, func(old resources.APIServerBackend) bool {
			return old.Address == backend.Address && (old.MachineRequest == backend.MachineRequest || old.MachineRequest == "")
		}); i >= 0 {
			recorded := p.before.Backends[i]

			// A record that the slices contradict is a backup's, and the address may since have gone to another cluster's machine.
			if outdated := recorded.Serving && !slices.Contains(served, backend.Address); !outdated || result.Verdict != resources.ProbeUnknown {
				backend.Probe = recorded.Probe
				backend.Certified = recorded.Certified && slices.Equal(p.before.CertificateNames, p.status.CertificateNames)
			}
		}

		if result.Verdict != resources.ProbeUnknown && !p.isOverruled(backend, result.Verdict) {
			backend.Probe = result.Verdict
		}

		if result.Certificate != nil && result.Verdict == resources.ProbeAnswers {
			backend.Certified = len(p.status.CertificateNames) > 0 &&
				!slices.ContainsFunc(p.status.CertificateNames, func(name string) bool { return result.Certificate.VerifyHostname(name) != nil })
		}

		return backend
	})
}

// isOverruled reports whether another instance has lately replaced this same verdict of ours. Answering at once would be a write loop.
func (p *apiServerPass) isOverruled(recorded resources.APIServerBackend, ours resources.ProbeResult) bool {
	last, _ := p.reported.Load(p.set)
	reported, _ := last.(verdicts) //nolint:errcheck // nil where there is none

	if recorded.Probe == resources.ProbeUnknown || recorded.Probe == ours || reported[recorded.Address] != ours {
		return false
	}

	wait := min(disagreementInterval-time.Since(p.stored.Metadata().Updated()), disagreementInterval)
	if wait > 0 && p.retry == nil {
		p.retry = controller.NewRequeueInterval(wait)
	}

	return wait > 0
}

func (p *apiServerPass) rememberVerdicts() {
	if p.verdicts != nil {
		p.reported.Store(p.set, p.verdicts)
	}
}

func (p *apiServerPass) stopProbing() {
	p.prober.Follow(p.set, nil)
	p.reported.Delete(p.set)
}
