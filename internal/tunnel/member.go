// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package tunnel judges the last two links of a machine's chain, for the controller and the commands alike. It does no I/O.
package tunnel

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/omni/client/api/omni/specs"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
)

// Member is what counts of one machine of a cluster, whether exposed or not.
type Member struct {
	// Config is the one that the machine runs. It is nil before its first.
	Config *Config
	// Name is its host name, or else its UUID.
	Name string
	// Refusal is why its newest config was refused.
	Refusal                   string
	Leaving, Locked, UpToDate bool
	// Hosted means that it is a machine of our provider. Only the controller sets it.
	Hosted bool
}

// MemberOf keeps nothing of the status itself.
func MemberOf(status *omni.ClusterMachineStatus, config *Config) Member {
	md, spec := status.Metadata(), status.TypedSpec().Value
	hostname, _ := md.Labels().Get(omni.LabelHostname)
	_, locked := md.Annotations().Get(omni.MachineLocked)

	return Member{
		Config: config, Name: cmp.Or(hostname, md.ID()), Refusal: spec.GetLastConfigError(),
		Leaving: md.Phase() == resource.PhaseTearingDown, Locked: locked, UpToDate: spec.GetConfigUpToDate(),
	}
}

// lacksDiscovery also holds for a machine that has no config, as Talos has refused KubeSpan without discovery.
func (m Member) lacksDiscovery() bool {
	config, _ := m.Config.Readable()
	refusal := strings.ToLower(m.Refusal)

	return DiscoveryIsOff(config) || (strings.Contains(refusal, "discovery") && strings.Contains(refusal, "kubespan"))
}

// DiscoveryIsOff needs no version: one that asks for more refuses the config, and says why.
func DiscoveryIsOff(config talosconfig.Config) bool {
	return config.Discovery.IsOff(talosconfig.Version{})
}

// Config is a machine's config, or why it cannot be read.
type Config struct {
	talosconfig.Config

	Err error
}

// Readable returns the config, which may be nil, if there is one that can be read.
func (c *Config) Readable() (talosconfig.Config, bool) {
	if c == nil || c.Err != nil {
		return talosconfig.Config{}, false
	}

	return c.Config, true
}

// HasConfig reports whether Omni has kept a copy of what it applied, which it has not always done.
// Without one, a machine that is up to date runs what was generated for it.
func HasConfig(status *specs.ClusterMachineConfigStatusSpec) bool {
	return status.RedactedCurrentMachineConfig != "" || len(status.CompressedRedactedMachineConfig) > 0 //nolint:staticcheck // no need to unpack it
}

// Compressed is the spec of a resource that holds a config.
type Compressed interface {
	GetUncompressedData(...specs.CompressionOption) (specs.Buffer, error)
}

// ParseConfig reads the config in a resource.
func ParseConfig(spec Compressed) (talosconfig.Config, error) {
	buffer, err := spec.GetUncompressedData()
	if err != nil {
		return talosconfig.Config{}, err
	}

	defer buffer.Free()

	return talosconfig.Parse(buffer.Data())
}

// Cluster sums up a guest cluster's members.
type Cluster struct {
	ID string
	// Off names those whose config leaves KubeSpan off, and On counts those whose config turns it on.
	Off []string
	On  int
	// NoDiscovery names those for which discovery is off.
	NoDiscovery []string
	// Forms are those in which their configs have KubeSpan.
	Forms talosconfig.Forms

	// hosted names the provider's machines, and outside the others that Omni has tried to configure.
	hosted, outside []string
}

// Add counts a member, unless it is leaving.
func (c *Cluster) Add(member Member) {
	if member.Hosted {
		c.hosted = append(c.hosted, ShortName(member.Name))
	}

	if member.Leaving {
		return
	}

	if !member.Hosted && (member.Config != nil || member.Refusal != "") {
		c.outside = append(c.outside, ShortName(member.Name))
	}

	if member.lacksDiscovery() {
		c.NoDiscovery = append(c.NoDiscovery, member.Name)
	}

	config, ok := member.Config.Readable()
	if !ok {
		return
	}

	c.Forms = c.Forms.Union(talosconfig.FormsOf(config.Form))

	if config.Enable {
		c.On++
	} else {
		c.Off = append(c.Off, member.Name)
	}
}

var notInNodeName = regexp.MustCompile(`[^a-z0-9-]`)

// ShortName is what a host name and a peer's label have in common.
// The label is the node's name in Kubernetes: Talos may add the domain, and changes or drops what such a name cannot have.
func ShortName(name string) string {
	short, _, _ := strings.Cut(strings.ToLower(name), ".")

	return strings.Trim(notInNodeName.ReplaceAllString(strings.ReplaceAll(short, "_", "-"), ""), "-")
}
