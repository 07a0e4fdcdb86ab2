// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/patchrequest"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Providers returns the providers that have machine requests, in order.
func Providers(ctx context.Context, from *Mirror) ([]resources.Provider, error) {
	requests, err := load(ctx, from, infra.NewMachineRequest(""), filter{})
	found := map[resources.Provider]struct{}{}

	for _, request := range requests {
		if provider := providerOf(request); provider != "" {
			found[provider] = struct{}{}
		}
	}

	return slices.Sorted(maps.Keys(found)), err
}

// KnownProviders returns the providers that have ever run, with or without machines, in order.
func KnownProviders(ctx context.Context, from *Mirror) ([]resources.Provider, error) {
	statuses, err := load(ctx, from, infra.NewProviderStatus(""), filter{})

	return xslices.Map(slices.Sorted(maps.Keys(statuses)), func(id resource.ID) resources.Provider { return resources.Provider(id) }), err
}

// Read joins the provider's machine requests and what we hold for them. The provider's key will do, or a Reader's.
func Read(ctx context.Context, from *Mirror, provider resources.Provider) (*Snapshot, error) {
	if err := provider.Register(); err != nil {
		return nil, err
	}

	s := &Snapshot{Provider: provider, machines: map[resource.ID]*Machine{}, apiServers: map[string]*APIServer{}}

	// Ours come first, so that a machine which has no request has outlived it.
	for _, read := range []func(context.Context, *Mirror, resources.Provider) error{
		each(resources.NewKubeSpanExposure(provider, ""), filter{}, func(exposure *resources.KubeSpanExposure) {
			s.machine(exposure.Metadata().ID()).Exposure = exposure
		}),
		each(resources.NewAllocatedEndpoint(provider, ""), filter{}, func(claim *resources.AllocatedEndpoint) {
			machine := s.machine(claim.TypedSpec().MachineRequest)
			machine.Claims = append(machine.Claims, claim)
		}),
		each(resources.NewAPIServerEndpoint(provider, ""), filter{}, func(endpoint *resources.APIServerEndpoint) {
			s.apiServer(endpoint.Metadata().ID()).Endpoint = endpoint
		}),
		each(resources.NewMove(provider, ""), filter{}, func(move *resources.Move) { s.Moves = append(s.Moves, move) }),
		each(infra.NewConfigPatchRequest(""), withIDPrefix(provider.PatchID(""), provider.APIServerPatchID("")), s.addPatch),
		each(infra.NewMachineRequest(""), filter{}, func(request *infra.MachineRequest) {
			s.machine(request.Metadata().ID()).Request = request
		}),
		each(infra.NewMachineRequestStatus(""), filter{}, func(status *infra.MachineRequestStatus) {
			s.machine(status.Metadata().ID()).Status = status
		}),
	} {
		if err := read(ctx, from, provider); err != nil {
			return nil, err
		}
	}

	return s, nil
}

// each returns a read that adds a provider's resources of one kind, by ID. Those outside its namespace are told by their label.
func each[T resource.Resource](like T, only filter, add func(T)) func(context.Context, *Mirror, resources.Provider) error {
	return func(ctx context.Context, from *Mirror, provider resources.Provider) error {
		all, err := load(ctx, from, like, only)

		for _, res := range sortedValues(all) {
			if res.Metadata().Namespace() == provider.Namespace() || providerOf(res) == provider {
				add(res)
			}
		}

		return err
	}
}

func providerOf(res resource.Resource) resources.Provider {
	return resources.Provider(Label(res, omni.LabelInfraProviderID))
}

func (s *Snapshot) addPatch(patch *infra.ConfigPatchRequest) {
	ours := patchrequest.Owns(s.Provider, patch)

	if id, ok := strings.CutPrefix(patch.Metadata().ID(), s.Provider.PatchID("")); ok {
		s.machine(id).Patch, s.machine(id).OwnsPatch = patch, ours
	} else if set := Label(patch, resources.LabelAPIServer); ours && set != "" {
		s.apiServer(set).Patches = append(s.apiServer(set).Patches, patch)
	}
}

// ReadConfigPatches returns what Omni has made of all providers' KubeSpan patch requests, by ID. It takes a Reader's key.
func ReadConfigPatches(ctx context.Context, from *Mirror) (map[resource.ID]*omni.ConfigPatch, error) {
	beforeProvider := strings.TrimSuffix(resources.Provider("").PatchID(""), "-")

	return load(ctx, from, omni.NewConfigPatch(""), withIDPrefix(beforeProvider))
}

// HasPatchRequest asks Omni's store, and no cache or earlier watch, whether a patch request exists now.
func HasPatchRequest(ctx context.Context, st state.CoreState, id resource.ID) (bool, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	found, err := load(ctx, NewMirror(ctx, st), infra.NewConfigPatchRequest(""), withIDPrefix(id))

	return found[id] != nil, err
}

// Operator is what we write with the operator key, and the clusters that it is for. Each map is by ID.
type Operator struct {
	MachineSets map[resource.ID]*omni.MachineSet
	// Patches are those whose IDs start as our clusters' patches do, whoever wrote them.
	Patches  map[resource.ID]*omni.ConfigPatch
	Clusters map[resource.ID]*omni.Cluster
	Labels   map[resource.ID]*omni.MachineLabels
}

// ReadMachineSets returns the sets of all clusters, by ID. It takes a Reader's key.
func ReadMachineSets(ctx context.Context, from *Mirror) (map[resource.ID]*omni.MachineSet, error) {
	return load(ctx, from, omni.NewMachineSet(""), filter{})
}

// ReadOperator takes a Reader's key.
func ReadOperator(ctx context.Context, from *Mirror) (o Operator, err error) {
	if o.MachineSets, err = ReadMachineSets(ctx, from); err != nil {
		return o, err
	}

	if o.Patches, err = load(ctx, from, omni.NewConfigPatch(""), withIDPrefix(resources.ClusterPatchID(""))); err != nil {
		return o, err
	}

	// After the patches, so that one whose cluster is not among these has outlived it.
	if o.Clusters, err = load(ctx, from, omni.NewCluster(""), filter{}); err != nil {
		return o, err
	}

	o.Labels, err = load(ctx, from, omni.NewMachineLabels(""), filter{})

	return o, err
}

// ClusterOf returns the cluster of a MachineSet, or nothing.
func (o Operator) ClusterOf(machineSet string) string {
	if set := o.MachineSets[machineSet]; set != nil {
		return Label(set, omni.LabelCluster)
	}

	return ""
}

// ReadKubernetes adds the Services and EndpointSlices that have our owner label. Those of an External pool have none.
func (s *Snapshot) ReadKubernetes(ctx context.Context, cluster *kube.Client) error {
	services, endpointSlices, err := listObjects(ctx, s.Provider, cluster)
	if err == nil {
		s.add(services, endpointSlices)
	}

	return err
}

func listObjects(ctx context.Context, provider resources.Provider, cluster *kube.Client) ([]*corev1.Service, []*discoveryv1.EndpointSlice, error) {
	selector := resources.LabelOwner + "=" + resources.LabelValue(string(provider))

	services, err := cluster.ListServices(ctx, selector)
	if err != nil {
		return nil, nil, fmt.Errorf("failed to list the Services: %w", err)
	}

	endpointSlices, err := cluster.ListSlices(ctx, selector)
	if err != nil {
		return nil, nil, fmt.Errorf("failed to list the EndpointSlices: %w", err)
	}

	return services, endpointSlices, nil
}

func (s *Snapshot) add(services []*corev1.Service, endpointSlices []*discoveryv1.EndpointSlice) {
	byName := map[string]*Objects{}

	for id, machine := range s.machines {
		byName[resources.ServiceName(id)] = &machine.Objects
	}

	for set, apiServer := range s.apiServers {
		byName[resources.APIServerServiceName(set)] = &apiServer.Objects
	}

	// The owner label is not enough: a copy of one of our Services under another name is its maker's.
	holder := func(name, request, set string) *Objects {
		switch {
		case byName[name] != nil:
		case request != "" && resources.ServiceName(request) == name:
			byName[name] = &s.machine(request).Objects
		case set != "" && resources.APIServerServiceName(set) == name:
			byName[name] = &s.apiServer(set).Objects
		}

		return byName[name]
	}

	for _, svc := range services {
		claim, _ := allocator.DecodeClaim(svc.Annotations)
		apiServer, _ := service.APIServerClaimOf(svc)
		request := cmp.Or(claim.MachineRequest, svc.Labels[resources.LabelMachineRequest])

		if objects := holder(svc.Name, request, cmp.Or(apiServer.MachineSet, svc.Labels[resources.LabelAPIServer])); objects != nil {
			objects.Service = svc
		}
	}

	for _, slice := range endpointSlices {
		name := slice.Labels[discoveryv1.LabelServiceName]

		// Kubernetes removes its own slices after their Service.
		if !IsOurSlice(slice) && (byName[name] == nil || byName[name].Service == nil) {
			continue
		}

		if objects := holder(name, slice.Labels[resources.LabelMachineRequest], slice.Labels[resources.LabelAPIServer]); objects != nil {
			objects.Slices = append(objects.Slices, slice)
		}
	}

	for _, apiServer := range s.apiServers {
		claim, _ := service.APIServerClaimOf(apiServer.Service)
		recorded := apiServer.Endpoint != nil && apiServer.Endpoint.TypedSpec().Service != ""

		apiServer.Orphaned = apiServer.InKubernetes() && !recorded && !slices.ContainsFunc(claim.MachineRequests, func(id string) bool {
			return s.machines[id] != nil && (s.machines[id].Request != nil || s.machines[id].Recorded())
		})
	}
}

// IsOurSlice tells an EndpointSlice that we wrote from one to which Kubernetes has copied our Service's labels.
func IsOurSlice(slice *discoveryv1.EndpointSlice) bool {
	return slice.Labels[discoveryv1.LabelManagedBy] == service.SliceManager
}
