// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package plan works out, offline, what the controller would give a machine set. It calls the controller's own decisions.
package plan

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/uuid"
	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/apiserver"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/service/loadbalancer"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// MaxCount is the most machines that a plan may have.
const MaxCount = 1000

// ReasonNoRoomForReplacement says that the set takes all its ports.
const ReasonNoRoomForReplacement resources.Reason = "NoRoomForReplacement"

// Input is a config, and what Omni would say of a machine set.
type Input struct {
	Config       config.Config
	Provider     resources.Provider
	Namespace    string
	MachineSet   string
	TalosVersion string
	ProviderData string
	// Machine, if set, is the request ID or the UUID of the first machine.
	Machine string
	Count   int
}

type planner struct {
	*Plan

	in        Input
	pool      config.Pool
	selection allocator.Selection
	talos     talosconfig.Version
	// ports are all that the set may take, in the order in which it does.
	ports []uint16
}

// Make returns the plan, or an error if the set would not be exposed at all.
func Make(in Input) (*Plan, error) {
	if in.Count < 1 || in.Count > MaxCount {
		return nil, fmt.Errorf("--count %d is out of range: give 1 to %d", in.Count, MaxCount)
	}

	p := planner{in: in}
	p.selection = allocator.Select(in.Config, p.machine(0))

	switch problem := p.selection.Problem; {
	case in.Machine != "" && !p.selection.Own:
		return nil, fmt.Errorf("no rule names the machine %q: compare the two spellings, or leave --machine out to plan the set", in.Machine)
	case p.selection.Denied:
		return nil, p.denial()
	case !p.selection.Selected:
		return nil, fmt.Errorf("the machine set %q would not be exposed: select it with --expose, a rule in --config, or --provider-data", in.MachineSet)
	case !p.selection.OK():
		return nil, fmt.Errorf("the machine set %q would not be exposed: %s: %s", in.MachineSet, problem.Reason, problem.Message)
	}

	p.pool = in.Config.Pools[p.selection.Pool]
	p.talos, _ = talosconfig.ParseVersion(in.TalosVersion) //nolint:errcheck // selection has read it
	p.Plan = &Plan{
		Version: planVersion, Provider: in.Provider, MachineSet: in.MachineSet, TalosVersion: in.TalosVersion, Pool: p.selection.Pool, PoolType: p.pool.Type,
		Firewall: []FirewallRule{}, Warnings: []resources.Condition{},
		TalosFirewallPatch: talosconfig.FirewallPatch(nil), KeepRetired: in.Config.KubeSpan.KeepsRetired(),
	}

	p.unknown(PartMachineIDs, "Omni ends each ID in six random characters, and which machine gets which port is not fixed.")
	p.planRules()
	p.planPorts()

	for i := range in.Count {
		machine, err := p.planMachine(i)
		if err != nil {
			return nil, err
		}

		p.Machines = append(p.Machines, machine)
	}

	err := p.planAPIServer()
	if err != nil {
		return nil, err
	}

	if p.pool.Type != resources.PoolStatic && len(in.Config.Backend.Selector) > 0 {
		p.NetworkPolicy, err = service.NetworkPolicy(in.Config.Backend, p.machine(0).Machine, in.Namespace, p.APIServer != nil, len(p.Machines[0].DirectNetworks) > 0)
	}

	return p.Plan, err
}

// Fits reports whether every machine would get a port.
func (p *Plan) Fits() bool {
	return !slices.ContainsFunc(p.Machines, func(machine Machine) bool { return machine.Waits != "" })
}

// machine has an ID as long as Omni's, so that names are shortened where the real ones would be.
func (p *planner) machine(i int) allocator.Machine {
	machine := allocator.Machine{
		Machine:      config.Machine{ProviderID: string(p.in.Provider), MachineSet: p.in.MachineSet, RequestID: fmt.Sprintf("%s-xx%04d", p.in.MachineSet, i+1)},
		TalosVersion: p.in.TalosVersion,
		ProviderData: p.in.ProviderData,
	}

	switch {
	case i > 0 || p.in.Machine == "":
	case uuid.Validate(p.in.Machine) == nil:
		machine.MachineID = p.in.Machine
	default:
		machine.RequestID = p.in.Machine
	}

	return machine
}

func (p *planner) planMachine(i int) (Machine, error) {
	facts := p.machine(i)
	machine := Machine{ID: facts.RequestID, Endpoints: []netip.AddrPort{}, Patches: []Patch{}, DirectNetworks: []netip.Prefix{}}

	claim, err := allocator.NewClaim(p.in.Config, p.selection.Pool, facts)
	if err != nil {
		return machine, fmt.Errorf("the machine set %q would not be exposed: %s: %w", p.in.MachineSet, resources.ReasonInvalidBackend, err)
	}

	switch {
	case i < len(p.ports):
		claim.Port, machine.Port = p.ports[i], p.ports[i]
	case p.picksPorts():
		machine.Waits = resources.ReasonPoolFull

		return machine, nil
	}

	if preset, _ := loadbalancer.Lookup(p.pool.LoadBalancer); preset.SharingAnnotation != "" {
		p.SharingKey = service.SharingKey(p.in.Provider, claim)
	}

	if allocator.HasService(p.pool.Type) {
		machine.Service = p.complete(service.ForMachine(p.in.Provider, claim, nil))
	}

	if claim.Port != 0 && p.addressesKnown() {
		machine.Endpoints = service.KnownEndpoints(claim)
	}

	patch := p.planAnnouncement(&machine, facts, claim)

	if p.in.Config.KubeSpan.Enable == config.EnableAuto {
		p.unknown(PartKubeSpanForm, "This is the plan for the provider's key alone. With the operator key, one patch for the whole cluster enables KubeSpan, "+
			"in the form that the cluster's other patches use, and the machines' patches leave that out.")
	}

	if len(machine.Endpoints) == 0 {
		return machine, nil
	}

	data, err := patch.Encode(p.talos)
	if err != nil {
		return machine, fmt.Errorf("the machine set %q would get no patch: %w", p.in.MachineSet, err)
	}

	machine.Patches = append(machine.Patches, Patch{ID: p.in.Provider.PatchID(machine.ID), Data: string(data)})

	return machine, nil
}

// addressesKnown reports whether the config alone gives all addresses, and notes why if it does not.
func (p *planner) addressesKnown() bool {
	isName := func(host config.Host) bool {
		_, isAddr := host.Addr()

		return !isAddr
	}

	switch frozen, _ := p.pool.ClaimSettings(); {
	case slices.ContainsFunc(p.pool.Advertise, isName):
		p.unknown(PartAddresses, "The host names in `advertise` are resolved by the controller, so the endpoints and the patches follow then.")
	case len(p.pool.Advertise) > 0 || len(frozen.Address) > 0:
		return true
	case frozen.DHCP:
		p.unknown(PartAddresses, "The load balancer leases the addresses by DHCP, so the endpoints and the patches follow then.")
	case p.pool.Type == resources.PoolNodePort && len(p.pool.AddressRanges) > 0:
		p.unknown(PartAddresses, "The addresses are the nodes' ExternalIPs and InternalIPs in `addressRanges`, so the endpoints and the patches follow from those.")
	case p.pool.Type == resources.PoolLoadBalancer:
		p.unknown(PartAddresses, "The load balancer picks the addresses, so the endpoints and the patches follow then. Set `address` on the pool to know them now.")
	case p.pool.Type == resources.PoolNodePort:
		p.unknown(PartAddresses, "The addresses are the nodes' ExternalIPs, so the endpoints and the patches follow from those. "+
			"Set `advertise` on the pool to know them now.")
	default:
		p.unknown(PartAddresses, "The addresses are those of the Services that somebody else creates.")
	}

	return false
}

func (p *planner) planAPIServer() error {
	claim, configured := apiserver.NewClaim(p.in.Config, p.in.MachineSet)
	if !configured {
		return nil
	}

	claim.MachineRequests = xslices.Map(p.Machines, func(machine Machine) string { return machine.ID })
	found := apiserver.ChooseAddresses(claim, nil, service.Network{})

	p.APIServer = &APIServer{
		Endpoints:        append([]string{}, found.Endpoints...),
		CertificateNames: append([]string{}, found.Names...),
		Service:          p.complete(service.ForAPIServer(p.in.Provider, claim, nil)),
	}
	p.Firewall = append(p.Firewall, FirewallRule{
		Purpose: PurposeAPIServer, Protocol: corev1.ProtocolTCP, FirstPort: claim.Port, LastPort: claim.Port,
		Destinations: destinations(claim.Settings.Advertise, claim.Frozen.Address), Sources: claim.Settings.SourceRanges,
	})

	if len(claim.Frozen.Address) == 0 {
		p.unknown(PartAPIServerAddress, "The load balancer picks the API server endpoint's address, which is then added to the certificate's names. "+
			"Set `apiServer.address` to know it now.")
	}

	switch {
	case len(found.Names) == 0:
	case !apiserver.CanPatchCertificate(p.in.MachineSet, p.in.TalosVersion):
		p.APIServer.ManualPatch = apiserver.ManualCertificatePatch(found.Names, p.in.TalosVersion)
	default:
		data, err := found.Names.Encode(p.talos)
		if err != nil {
			return fmt.Errorf("the API servers of %q would get no patch: %w", p.in.MachineSet, err)
		}

		for i, machine := range p.Machines {
			p.Machines[i].Patches = append(p.Machines[i].Patches, Patch{ID: p.in.Provider.APIServerPatchID(machine.ID), Data: string(data)})
		}
	}

	return nil
}

// complete makes a Service a whole manifest, for a policy checker or kubectl's --dry-run=server.
func (p *planner) complete(svc *corev1.Service) *corev1.Service {
	svc.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Service"}
	svc.Namespace = p.in.Namespace

	return svc
}

func (p *planner) unknown(part Part, message string) {
	if unknown := (Unknown{Part: part, Message: message}); !slices.Contains(p.Unknown, unknown) {
		p.Unknown = append(p.Unknown, unknown)
	}
}

func (p *planner) warn(warnings ...resources.Condition) {
	for _, warning := range warnings {
		if !slices.Contains(p.Warnings, warning) {
			p.Warnings = append(p.Warnings, warning)
		}
	}
}
