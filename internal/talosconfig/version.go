// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package talosconfig

import (
	"fmt"

	"github.com/blang/semver/v4"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Version is a Talos minor release. Machinery's validation ignores versions, so what each one knows is checked here.
type Version struct {
	Major, Minor uint64
}

// ParseVersion reads a version such as v1.12.3 or 1.13.0-beta.1.
func ParseVersion(text string) (Version, error) {
	parsed, err := semver.ParseTolerant(text)
	if err != nil {
		return Version{}, fmt.Errorf("%q is not a Talos version", text)
	}

	return Version{Major: parsed.Major, Minor: parsed.Minor}, nil
}

func (v Version) String() string {
	return fmt.Sprintf("%d.%d", v.Major, v.Minor)
}

// CanAnnounce reports whether the version knows KubeSpanEndpointsConfig.
func (v Version) CanAnnounce() bool {
	return !v.Before(Version{Major: 1, Minor: 8})
}

// Knows reports whether the version accepts a form of KubeSpan's configuration.
func (v Version) Knows(form resources.Form) bool {
	return form != resources.FormDocument || !v.Before(FirstWithDocument())
}

// KnowsRoutingRules reports whether the version knows RoutingRuleConfig, which came with KubeSpanConfig.
func (v Version) KnowsRoutingRules() bool {
	return v.Knows(resources.FormDocument)
}

// ChecksDiscovery reports whether the version refuses a config that enables KubeSpan, in either form, and names no discovery service.
// That of a machine in maintenance mode never does.
func (v Version) ChecksDiscovery() bool {
	return !v.Before(Version{Major: 1, Minor: 14})
}

// FirstWithDocument returns the first version that knows KubeSpanConfig.
func FirstWithDocument() Version {
	return Version{Major: 1, Minor: 13}
}

// Before reports whether the version is an earlier release than the other.
func (v Version) Before(other Version) bool {
	return v.Major < other.Major || (v.Major == other.Major && v.Minor < other.Minor)
}
