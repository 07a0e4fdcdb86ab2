// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package gateway

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/resource/typed"
	"github.com/siderolabs/go-api-signature/pkg/message"
	"github.com/siderolabs/omni/client/pkg/access"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// define returns the providers' definitions. They use no name that is taken, which would make one of Omni's own ambiguous.
func define(providers providerSet, taken map[string]bool) ([]*meta.ResourceDefinition, error) {
	var definitions []*meta.ResourceDefinition

	for _, provider := range providers.all {
		for _, spec := range provider.Definitions() {
			if taken[spec.ID()] {
				continue // a gateway behind this one has added it
			}

			spec, err := withAliases(spec)
			if err != nil {
				return nil, err
			}

			var names []resource.Type

			for _, alias := range spec.AllAliases {
				names = append(names, alias+"."+strings.ToLower(string(provider)))
			}

			if provider == providers.preferred {
				names = append(names, spec.AllAliases...)
			}

			spec.AllAliases = slices.DeleteFunc(names, func(name resource.Type) bool { return taken[name] })
			spec.Aliases = slices.DeleteFunc(spec.Aliases, func(name resource.Type) bool { return !slices.Contains(spec.AllAliases, name) })

			definitions = append(definitions, typed.NewResource[meta.ResourceDefinitionSpec, meta.ResourceDefinitionExtension](
				resource.NewMetadata(meta.NamespaceName, meta.ResourceDefinitionType, spec.ID(), resource.VersionUndefined.Next()), spec))
		}
	}

	return definitions, nil
}

// withAliases has COSI derive a type's short names. It does so under another suffix, as COSI refuses provider IDs that Omni takes.
func withAliases(spec meta.ResourceDefinitionSpec) (meta.ResourceDefinitionSpec, error) {
	fullType := spec.Type
	plural, _, _ := strings.Cut(fullType, ".")
	spec.Type = plural + ".local"

	if err := spec.Fill(); err != nil {
		return spec, fmt.Errorf("failed to define %s: %w", fullType, err)
	}

	spec.Type = fullType

	return spec, nil
}

// Needed reports whether omnictl needs a gateway for a type as the user wrote it: one of ours, or the list of definitions.
func Needed(name string) bool {
	short, _, _ := strings.Cut(strings.ToLower(name), ".")

	return slices.ContainsFunc(append(fallbackProvider.Definitions(), new(meta.ResourceDefinition).ResourceDefinition()),
		func(spec meta.ResourceDefinitionSpec) bool {
			spec, err := withAliases(spec)

			return err == nil && slices.Contains(spec.AllAliases, short)
		})
}

// fallbackProvider stands in where Omni shows none, so that omnictl prints an empty table and not "not registered".
const fallbackProvider resources.Provider = "kubevirt"

type providerSet struct {
	all []resources.Provider
	// preferred answers to a name without a provider.
	preferred resources.Provider
}

// preferring adds the union of the preferred providers, if they are several.
func preferring(all, preferred []resources.Provider) providerSet {
	if len(preferred) == 1 {
		return providerSet{all: all, preferred: preferred[0]}
	}

	return providerSet{all: append(slices.Clip(all), union(preferred)), preferred: union(preferred)}
}

// providers returns those that the options name, else the caller's own, else those that the caller can see.
//
// A signature covers the method and some headers but not the body, so the caller's List of definitions also signs these Lists.
func (g *Gateway) providers(ctx context.Context) (providerSet, error) {
	named := g.options.Providers
	if len(named) == 0 {
		named = providerOfSigner(ctx)
	}

	if len(named) > 0 {
		return preferring(named, named), nil
	}

	all, err := g.visibleProviders(ctx)
	if err != nil {
		return providerSet{}, err
	}

	if len(all) == 0 {
		all = []resources.Provider{fallbackProvider}
	}

	if len(all) == 1 {
		return preferring(all, all), nil
	}

	inUse, err := g.inUse(ctx, all)

	switch {
	case len(inUse) > 0:
		return preferring(all, inUse), err
	case slices.Contains(all, fallbackProvider):
		return providerSet{all: all, preferred: fallbackProvider}, err
	default:
		return preferring(all, all), err
	}
}

// providerOfSigner returns the provider whose key signed the call, if any. The name only picks definitions: Omni does the checking.
func providerOfSigner(ctx context.Context) []resources.Provider {
	headers, _ := metadata.FromOutgoingContext(ctx)

	signature, err := message.NewGRPC(headers, v1alpha1.State_List_FullMethodName).Signature()
	if err != nil {
		return nil
	}

	if id, ok := strings.CutPrefix(signature.Identity, access.InfraProviderServiceAccountPrefix); ok {
		return []resources.Provider{resources.Provider(id)}
	}

	return nil
}

func (g *Gateway) visibleProviders(ctx context.Context) ([]resources.Provider, error) {
	found := map[resources.Provider]struct{}{}

	// The list of providers itself takes an Admin. One that has run has a status, also while it has no machine.
	for _, kind := range []resource.Kind{infra.NewProviderStatus("").Metadata(), infra.NewMachineRequest("").Metadata()} {
		err := g.each(ctx, listOf(kind), func(reply *v1alpha1.ListResponse) error {
			if id := reply.GetResource().GetMetadata().GetLabels()[omni.LabelInfraProviderID]; id != "" {
				found[resources.Provider(id)] = struct{}{}
			}

			return nil
		})
		if err != nil && status.Code(err) != codes.PermissionDenied {
			return nil, err
		}
	}

	return slices.Sorted(maps.Keys(found)), nil
}

// inUse returns the providers that have an exposure or a controller.
func (g *Gateway) inUse(ctx context.Context, providers []resources.Provider) ([]resources.Provider, error) {
	var inUse []resources.Provider

	for _, provider := range providers {
		for _, like := range []resource.Resource{resources.NewKubeSpanExposure(provider, ""), resources.NewControllerStatus(provider)} {
			err := g.each(ctx, listOf(like.Metadata()), func(*v1alpha1.ListResponse) error {
				inUse = append(inUse, provider)

				return io.EOF
			})
			if err != nil && status.Code(err) != codes.PermissionDenied {
				return nil, err
			}
		}
	}

	return slices.Compact(inUse), nil
}

func listOf(kind resource.Kind) *v1alpha1.ListRequest {
	return &v1alpha1.ListRequest{Namespace: kind.Namespace(), Type: kind.Type(), Options: &v1alpha1.ListOptions{}}
}
