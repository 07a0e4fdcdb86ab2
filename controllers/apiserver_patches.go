// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/internal/apiserver"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// writePatches has each machine's certificate name the endpoint, and says where that is left to a person or not done yet.
func (p *apiServerPass) writePatches(ctx context.Context) error {
	p.status.ManualPatch = ""

	if len(p.status.CertificateNames) == 0 {
		return nil
	}

	var manual, pending []string

	for _, member := range p.members {
		var certified, refused bool

		for _, backend := range p.status.Backends {
			if backend.MachineRequest == member.RequestID {
				certified = certified || backend.Certified
				refused = refused || (backend.Probe == resources.ProbeAnswers && !backend.Certified)
			}
		}

		if !apiserver.CanPatchCertificate(p.set, member.TalosVersion) {
			if !certified {
				manual = append(manual, member.RequestID)
				p.status.ManualPatch = apiserver.ManualCertificatePatch(p.status.CertificateNames, member.TalosVersion)
			}

			continue
		}

		problem, err := p.writePatch(ctx, member)

		switch {
		case isStale(err):
			p.retry = err
		case err != nil:
			p.retry, problem = err, resources.ReasonOmniRejected.Because("%v", err)
		}

		if p.problem(problem); refused && problem.Reason == "" {
			pending = append(pending, member.RequestID)
		}
	}

	if len(manual) > 0 {
		p.warn(resources.ReasonCertificateNotPatched.Because("no patch adds %v to the certificate of %s: its form depends on the Talos version "+
			"that the cluster was created with, which is not known to be below 1.14", p.status.CertificateNames, strings.Join(manual, ", ")))
	}

	if len(pending) > 0 {
		p.warn(resources.ReasonCertificatePending.Because("the patch is written, but the certificate of %s does not have all of %v yet",
			strings.Join(pending, ", "), p.status.CertificateNames))
	}

	return nil
}

func (p *apiServerPass) writePatch(ctx context.Context, member apiServerMember) (resources.Condition, error) {
	patch := infra.NewConfigPatchRequest(p.provider.APIServerPatchID(member.RequestID))
	names := talosconfig.CertSANs(p.status.CertificateNames)

	stored, err := omnistate.Find(ctx, p.runtime, patch)

	switch {
	case err != nil:
		return resources.Condition{}, err
	case stored == nil && member.exposure.MachineID == "":
		// Omni fails on a patch request until it knows the machine. Its exposure says that it has not joined.
		return resources.Condition{}, nil
	case stored == nil:
	case !p.ownsPatch(stored):
		return resources.ReasonPatchIDTaken.Because("the ConfigPatchRequest %s exists and is not ours", stored.Metadata().ID()), nil
	case stored.Metadata().Phase() == resource.PhaseTearingDown:
		return patchTerminating(stored), p.removePatch(ctx, stored)
	default:
		*patch.Metadata() = stored.Metadata().Copy()

		// With no address known, the patch may be all that is left of the last one.
		if len(p.status.Hosts) == 0 {
			names = apiserver.CertificateNames(names, slices.DeleteFunc(talosconfig.DecodeCertSANs(omnistate.PatchData(stored)),
				func(name string) bool { return !talosconfig.IsCertSAN(name) }))
		}
	}

	// The SDK finds a machine's patch requests by the first two labels.
	patch.Metadata().Labels().Set(omni.LabelInfraProviderID, string(p.provider))
	patch.Metadata().Labels().Set(omni.LabelMachineRequest, member.RequestID)
	patch.Metadata().Labels().Set(resources.LabelAPIServer, p.set)

	if stored != nil && names.Matches(omnistate.PatchData(stored)) && patch.Metadata().Equal(*stored.Metadata()) {
		return resources.Condition{}, nil
	}

	version, _ := talosconfig.ParseVersion(member.TalosVersion) //nolint:errcheck // Encode refuses the zero version

	data, err := names.Encode(version)
	if err != nil {
		return resources.ReasonPatchInvalid.Because("%v", err), nil
	}

	if err = patch.TypedSpec().Value.SetUncompressedData(data); err != nil {
		return resources.Condition{}, err
	}

	return resources.Condition{}, p.savePatch(ctx, member.RequestID, patch, stored != nil)
}

func (p *apiServerPass) savePatch(ctx context.Context, request resource.ID, patch *infra.ConfigPatchRequest, exists bool) error {
	live, err := p.isLiveNow(ctx, request)

	switch {
	case err != nil:
	case !live:
		return errStale
	case exists:
		err = p.patchWriter().Update(ctx, patch)
	default:
		err = p.patchWriter().Create(ctx, patch)
	}

	if err != nil {
		return fmt.Errorf("failed to write the patch request: %w", err)
	}

	return nil
}

// removeLatePatches removes those of machines that are gone. The SDK does the same, but cannot see one that we write just after.
func (p *apiServerPass) removeLatePatches(ctx context.Context) error {
	items, err := p.listOurs(ctx, p.runtime, infra.NewConfigPatchRequest("").Metadata(), resource.LabelEqual(resources.LabelAPIServer, p.set))
	errs := []error{err}

	for _, patch := range itemsOf[*infra.ConfigPatchRequest](items) {
		request, named := strings.CutPrefix(patch.Metadata().ID(), p.provider.APIServerPatchID(""))
		if !named || !p.ownsPatch(patch) || slices.Contains(p.requests, request) {
			continue
		}

		live, err := p.isLiveNow(ctx, request)
		if err == nil && !live {
			err = p.removePatch(ctx, patch)
		}

		errs = append(errs, err)
	}

	return errors.Join(errs...)
}

// removePatch goes as far as it can. Until Omni has removed the ConfigPatch its finalizer keeps the request, and its going brings another pass.
func (p *apiServerPass) removePatch(ctx context.Context, patch *infra.ConfigPatchRequest) error {
	var err error

	md := patch.Metadata()
	ready := md.Finalizers().Empty()

	if md.Phase() == resource.PhaseRunning {
		ready, err = p.patchWriter().Teardown(ctx, md)
	}

	if ready || state.IsNotFoundError(err) {
		err = p.patchWriter().Destroy(ctx, md)
	}

	switch {
	case err == nil || state.IsNotFoundError(err):
		return nil
	case state.IsPhaseConflictError(err): // the SDK is doing the same
		return errStale
	default:
		return fmt.Errorf("failed to remove the patch request: %w", err)
	}
}

func (p *apiServerPass) isLiveNow(ctx context.Context, id resource.ID) (bool, error) {
	request, err := omnistate.Find(ctx, p.omni, infra.NewMachineRequest(id))

	return isLive(request), err
}

// ownsPatch goes by our label, as the owner is borrowed from the provider.
func (p *apiServerPass) ownsPatch(patch *infra.ConfigPatchRequest) bool {
	set, _ := patch.Metadata().Labels().Get(resources.LabelAPIServer)

	return set == p.set && patch.Metadata().Owner() == p.provider.PatchRequestOwner()
}
