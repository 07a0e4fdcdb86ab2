// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package resources

import (
	"net/netip"
	"slices"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/resource/typed"
)

const (
	// APIServerPort is the TCP port on which a control plane machine serves the Kubernetes API.
	APIServerPort = 6443

	// APIServerOwner owns every APIServerEndpoint. It is also the name of the controller that writes them.
	APIServerOwner = "omni-kubespan.APIServerEndpointController"

	// LabelAPIServer names the machine set whose APIServerEndpoint a Service, an EndpointSlice or a patch request belongs to.
	// In Kubernetes its value is LabelValue of the ID. None of them has LabelMachineRequest.
	LabelAPIServer = LabelPrefix + "api-server"

	// AnnotationAPIServer holds a copy of the APIServerClaim on its Service, as JSON, from which one that Omni has lost is restored.
	AnnotationAPIServer = LabelPrefix + "api-server"
)

// APIServerServiceName returns the name of the Service to a machine set's API servers.
func APIServerServiceName(machineSet resource.ID) string {
	return dnsLabel("apiserver-" + machineSet)
}

// APIServerPatchID returns the ID of the ConfigPatchRequest that adds names to the certificate of a machine's API server.
func (p Provider) APIServerPatchID(request resource.ID) resource.ID {
	return "951-apiserver-" + string(p) + "-" + request
}

// APIServerEndpoint is a machine set's Service to its Kubernetes API servers. Its ID is the machine request set's.
type APIServerEndpoint = typed.Resource[APIServerEndpointSpec, APIServerEndpointExtension]

// NewAPIServerEndpoint creates the API server endpoint of a machine set.
func NewAPIServerEndpoint(provider Provider, machineSet resource.ID) *APIServerEndpoint {
	return typed.NewResource[APIServerEndpointSpec, APIServerEndpointExtension](
		resource.NewMetadata(provider.Namespace(), provider.resourceType(apiServerEndpointPlural), machineSet, resource.VersionUndefined),
		APIServerEndpointSpec{},
	)
}

// APIServerEndpointSpec is the state of a set's API server endpoint.
type APIServerEndpointSpec struct {
	// Phase says whether clients are served.
	Phase APIServerPhase `yaml:"phase" protobuf:"1"`
	// Reason is that of the first problem, else of the first warning.
	Reason Reason `yaml:"reason" protobuf:"2"`
	// Endpoints are what clients connect to, as host:port.
	Endpoints []string `yaml:"endpoints" protobuf:"3"`
	// Hosts are the load balancer's addresses or host names. The last ones stand while no others are known.
	Hosts []string `yaml:"hosts,omitempty" protobuf:"4"`
	// CertificateNames are the names that each API server's certificate needs.
	CertificateNames []string `yaml:"certificateNames,omitempty" protobuf:"5"`
	// Service is the Service, as namespace/name. It is empty while that name is taken by one that this Omni may not touch.
	Service string `yaml:"service,omitempty" protobuf:"6"`
	// Backends are the addresses of the set's machines.
	Backends []APIServerBackend `yaml:"backends,omitempty" protobuf:"7"`
	// Problems keep the endpoint from being as configured.
	Problems []Condition `yaml:"problems,omitempty" protobuf:"8"`
	// Warnings need attention, but the Service works.
	Warnings []Condition `yaml:"warnings,omitempty" protobuf:"9"`
	// ManualPatch is the patch that a person has to add, where we write none.
	ManualPatch string `yaml:"manualPatch,omitempty" protobuf:"10"`
	// Claim holds the Service's settings.
	Claim APIServerClaim `yaml:"claim" protobuf:"11"`
	// RetiredNames are those that the patches keep though no certificate needs them any more, the newest first.
	RetiredNames []string `yaml:"retiredNames,omitempty" protobuf:"12"`
}

// APIServerClaim holds all that is needed to build a set's Service without the configuration. Its JSON form is the value of AnnotationAPIServer.
type APIServerClaim struct {
	// MachineSet is the ID of the machine request set.
	MachineSet resource.ID `json:"machineSet" yaml:"machineSet" protobuf:"1"`
	// MachineRequests are the set's machines. Two Omnis can have a set of one name, but never with a machine in common.
	MachineRequests []resource.ID `json:"machineRequests,omitempty" yaml:"machineRequests,omitempty" protobuf:"2"`
	// Pool is the pool whose load balancer serves the Service.
	Pool string `json:"pool" yaml:"pool" protobuf:"3"`
	// Port is the outside TCP port. Like Frozen, it changes only in a move.
	Port uint16 `json:"port" yaml:"port" protobuf:"4"`
	// Assigned are the addresses that the load balancer last gave the Service. A restored Service asks for them again.
	Assigned []netip.Addr `json:"-" yaml:"assigned,omitempty" protobuf:"5"`
	// Frozen are the settings whose change would move the endpoint.
	Frozen FrozenSettings `json:"frozen" yaml:"frozen" protobuf:"6"`
	// Settings follow the rule for as long as it exists.
	Settings Settings `json:"settings" yaml:"settings" protobuf:"7"`
}

// APIServerBackend is one address of one machine.
type APIServerBackend struct {
	MachineRequest resource.ID `json:"machineRequest" yaml:"machineRequest" protobuf:"1"`
	Address        netip.Addr  `json:"address" yaml:"address" protobuf:"2"`
	Probe          ProbeResult `json:"probe,omitempty" yaml:"probe,omitempty" protobuf:"3"`
	// Serving means that the address is in the Service's EndpointSlices.
	Serving bool `json:"serving" yaml:"serving" protobuf:"4"`
	// Certified means that the certificate which it last showed has all of CertificateNames.
	Certified bool `json:"certified" yaml:"certified" protobuf:"5"`
}

// DeepCopy implements typed.DeepCopyable.
func (s APIServerEndpointSpec) DeepCopy() APIServerEndpointSpec {
	s.Endpoints = slices.Clone(s.Endpoints)
	s.Hosts = slices.Clone(s.Hosts)
	s.CertificateNames = slices.Clone(s.CertificateNames)
	s.RetiredNames = slices.Clone(s.RetiredNames)
	s.Backends = slices.Clone(s.Backends)
	s.Problems = slices.Clone(s.Problems)
	s.Warnings = slices.Clone(s.Warnings)
	s.Claim.MachineRequests = slices.Clone(s.Claim.MachineRequests)

	shared := AllocatedEndpointSpec{Assigned: s.Claim.Assigned, Frozen: s.Claim.Frozen, Settings: s.Claim.Settings}.DeepCopy()
	s.Claim.Assigned, s.Claim.Frozen, s.Claim.Settings = shared.Assigned, shared.Frozen, shared.Settings

	return s
}

// APIServerPhase is how far an API server endpoint has come.
type APIServerPhase string

// The phases of an API server endpoint.
const (
	// APIServerPending means that there is no address yet, or no API server behind it.
	APIServerPending APIServerPhase = "Pending"
	// APIServerServing means that the Service has an address and a backend.
	APIServerServing APIServerPhase = "Serving"
	// APIServerReleasing means that the Service is being removed, as the set's last machine is gone or its rule says so.
	APIServerReleasing APIServerPhase = "Releasing"
)

// ProbeResult is what the probes of an address have shown.
type ProbeResult string

// The results of probing.
const (
	// ProbeUnknown means that there is no verdict yet.
	ProbeUnknown ProbeResult = ""
	// ProbeAnswers means that a TLS handshake succeeds.
	ProbeAnswers ProbeResult = "answers"
	// ProbeRefuses means that the address is reached, but no API server is there.
	ProbeRefuses ProbeResult = "refuses"
	// ProbeUnreachable means that nothing comes back, which may be the fault of the prober's own network.
	ProbeUnreachable ProbeResult = "unreachable"
)

const apiServerEndpointPlural = "APIServerEndpoints"

// APIServerEndpointExtension provides the definition of APIServerEndpoint.
type APIServerEndpointExtension struct{}

// ResourceDefinition implements typed.Extension.
func (APIServerEndpointExtension) ResourceDefinition() meta.ResourceDefinitionSpec {
	return firstProvider().apiServerEndpointDefinition()
}

func (p Provider) apiServerEndpointDefinition() meta.ResourceDefinitionSpec {
	return meta.ResourceDefinitionSpec{
		Type:             p.resourceType(apiServerEndpointPlural),
		Aliases:          []resource.Type{"apiserver", "apiservers"},
		DefaultNamespace: p.Namespace(),
		PrintColumns: []meta.PrintColumn{
			{Name: "Pool", JSONPath: "{.claim.pool}"},
			{Name: "Endpoint", JSONPath: "{.endpoints[*]}"},
			{Name: "Phase", JSONPath: "{.phase}"},
			{Name: "Reason", JSONPath: "{.reason}"},
		},
	}
}
