// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package gateway

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/resource/typed"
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

			if slices.Contains(providers.preferred, provider) {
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
