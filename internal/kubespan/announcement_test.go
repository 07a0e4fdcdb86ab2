// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan //nolint:testpackage // it shares the fixture

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

var (
	clusterEndpoints = []netip.AddrPort{netip.MustParseAddrPort("172.20.0.9:52000")}
	// inGuestSubnet is in Talos's default service subnet.
	inGuestSubnet = []netip.AddrPort{netip.MustParseAddrPort("10.96.0.9:52000")}

	stable = resources.Announcement{Mode: resources.EndpointsStable, ClusterEndpoints: clusterEndpoints}
)

func allFor(obstacle resources.Obstacle) resources.Announcement {
	return resources.Announcement{Mode: resources.EndpointsAll, Obstacle: obstacle}
}

// newVM returns a machine that nothing keeps from stable, unless an edit does.
func newVM(edits ...func(*Announcer)) Announcer {
	m := Announcer{Setup: byMachine(legacy), ClusterEndpoints: clusterEndpoints, Unconfigured: true}
	m.TalosVersion = "v1.12.4"
	m.Claim.Frozen.Type, m.Claim.Settings.Selector = resources.PoolLoadBalancer, map[string]string{"vm": "a"}
	m.Claim.Endpoints = endpoints

	for _, edit := range edits {
		edit(&m)
	}

	return m
}

func having(chosen resources.Announcement) func(*Announcer) {
	return func(m *Announcer) { m.Claim.Announcement, m.HasPatch = chosen, true }
}

func behindNAT(m *Announcer)     { m.Claim.Settings.Advertise = []string{"198.51.100.7"} }
func hairpin(m *Announcer)       { m.Claim.Settings.Hairpin = true }
func overlapping(m *Announcer)   { m.ClusterEndpoints = inGuestSubnet }
func configured(m *Announcer)    { m.Unconfigured = false }
func formUnknown(m *Announcer)   { m.Setup = Setup{} }
func noPod(m *Announcer)         { m.Claim.Settings.Selector, m.ClusterEndpoints = nil, nil }
func externalPool(m *Announcer)  { m.Claim.Frozen.Type = resources.PoolExternal }
func nodePortPool(m *Announcer)  { m.Claim.Frozen.Type = resources.PoolNodePort }
func noEndpoint(m *Announcer)    { m.Claim.Endpoints = nil }
func ownFilter(m *Announcer)     { m.Guest.FiltersEndpoints = true }
func serviceIsGone(m *Announcer) { m.ClusterEndpoints = nil }

func TestChooseAnnouncement(t *testing.T) {
	t.Parallel()

	var (
		stableOverlapping = resources.Announcement{Mode: resources.EndpointsStable, ClusterEndpoints: inGuestSubnet}
		stableAlone       = resources.Announcement{Mode: resources.EndpointsStable}
		shownOverlapping  = resources.Announcement{Mode: resources.EndpointsAll, Obstacle: resources.ObstacleNoPath, ClusterEndpoints: inGuestSubnet}
		restricted        = func(m *Announcer) {
			m.Claim.Settings.SourceRanges = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
		}
		operatorKeyFails = func(m *Announcer) { m.Setup = inProd(legacy, resources.EnabledByCluster) }
		otherSubnet      = func(m *Announcer) { m.Guest.Subnets.Services = []netip.Prefix{netip.MustParsePrefix("10.200.0.0/16")} }
	)

	for name, test := range map[string]struct {
		asked   resources.EndpointsMode
		want    resources.Announcement
		machine Announcer
	}{
		"the default":                       {machine: newVM(), want: stable},
		"all is asked for":                  {machine: newVM(), asked: resources.EndpointsAll, want: allFor("")},
		"behind NAT, by the cluster IP":     {machine: newVM(behindNAT), want: stable},
		"overlap, by the load balancer":     {machine: newVM(overlapping), want: stableOverlapping},
		"overlap behind NAT":                {machine: newVM(overlapping, behindNAT), asked: resources.EndpointsStable, want: allFor(resources.ObstacleNoPath)},
		"overlap on a node port":            {machine: newVM(overlapping, nodePortPool), want: allFor(resources.ObstacleNoPath)},
		"overlap behind NAT, with hairpin":  {machine: newVM(overlapping, behindNAT, hairpin), want: stableOverlapping},
		"the guest has moved its subnet":    {machine: newVM(overlapping, behindNAT, otherSubnet), want: stableOverlapping},
		"no pod":                            {machine: newVM(noPod), want: allFor(resources.ObstacleNotAPod)},
		"no pod, asked":                     {machine: newVM(noPod), asked: resources.EndpointsStable, want: stableAlone},
		"External":                          {machine: newVM(externalPool), want: allFor(resources.ObstacleExternalService)},
		"External, asked":                   {machine: newVM(externalPool), asked: resources.EndpointsStable, want: stable},
		"the user's filter":                 {machine: newVM(ownFilter), want: allFor(resources.ObstacleOwnFilter)},
		"no form":                           {machine: newVM(formUnknown), asked: resources.EndpointsStable, want: allFor(resources.ObstacleFormUnknown)},
		"the form comes in time":            {machine: newVM(having(allFor(resources.ObstacleFormUnknown))), want: stable},
		"it never hides again":              {machine: newVM(having(allFor(resources.ObstacleFormChanged))), want: allFor(resources.ObstacleFormChanged)},
		"the form comes late":               {machine: newVM(having(allFor(resources.ObstacleFormUnknown)), configured), want: allFor(resources.ObstacleFormUnknown)},
		"it runs already":                   {machine: newVM(configured), asked: resources.EndpointsStable, want: allFor(resources.ObstacleJoinedEarlier)},
		"of an earlier release":             {machine: newVM(having(resources.Announcement{})), asked: resources.EndpointsStable},
		"stable is for life":                {machine: newVM(having(stable), configured, ownFilter), asked: resources.EndpointsAll, want: stable},
		"all is for life":                   {machine: newVM(having(allFor(""))), asked: resources.EndpointsStable, want: allFor("")},
		"the cluster IP outlasts a Service": {machine: newVM(having(stable), serviceIsGone), want: stable},
		"a new cluster IP":                  {machine: newVM(having(stable), overlapping), want: stableOverlapping},
		"an edit leaves the cluster IP":     {machine: newVM(having(stable), restricted), want: stable},
		"an edit leaves neither path":       {machine: newVM(having(stableOverlapping), overlapping, restricted), want: shownOverlapping},
		"the guest's subnets are not seen":  {machine: newVM(having(stableOverlapping), overlapping, restricted, operatorKeyFails), want: stableOverlapping},
		"its only path may have closed":     {machine: newVM(having(stableAlone), noPod, behindNAT), want: allFor(resources.ObstacleNoPath)},
		"it has nothing else to announce":   {machine: newVM(having(stableAlone), noPod, noEndpoint), want: allFor(resources.ObstacleNoPath)},
		"it can hide no more, and withdraws nothing": {
			machine: newVM(having(stable), formUnknown),
			want:    resources.Announcement{Mode: resources.EndpointsAll, Obstacle: resources.ObstacleFormChanged, ClusterEndpoints: clusterEndpoints},
		},
	} {
		cfg := config.KubeSpan{Endpoints: test.asked}
		chosen := ChooseAnnouncement(cfg, test.machine)
		assert.Equal(t, test.want, chosen, name)

		having(chosen)(&test.machine)
		assert.Equal(t, chosen, ChooseAnnouncement(cfg, test.machine), "%s: a second pass", name)
	}
}

func TestAMachinesPatch(t *testing.T) {
	t.Parallel()

	var (
		networks   = []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}
		direct     = config.KubeSpan{DirectNetworks: &networks}
		hidden     = talosconfig.Patch{Form: legacy, Enable: true, HideLocalEndpoints: true}
		open       = talosconfig.Patch{Form: legacy, Enable: true}
		withRules  = talosconfig.Patch{Form: legacy, Enable: true, DirectNetworks: networks}
		notApplied = resources.ReasonSettingNotApplied
		earlier    = having(resources.Announcement{})
	)

	patched := func(patch talosconfig.Patch) func(*Announcer) { return func(m *Announcer) { m.Patch = patch } }

	for name, test := range map[string]struct {
		warning resources.Reason
		cfg     config.KubeSpan
		want    talosconfig.Patch
		machine Announcer
	}{
		"it enables": {
			cfg: config.KubeSpan{MTU: 1320}, machine: newVM(having(stable)), want: talosconfig.Patch{Form: legacy, Enable: true, MTU: 1320, HideLocalEndpoints: true},
		},
		"the cluster's patch enables": {
			cfg: config.KubeSpan{MTU: 1320}, machine: newVM(having(stable), func(m *Announcer) { m.Setup = inProd(legacy, resources.EnabledByCluster) }),
			want: talosconfig.Patch{Form: legacy, HideLocalEndpoints: true},
		},
		"no form is safe":             {cfg: config.KubeSpan{MTU: 1320}, machine: newVM(formUnknown), warning: notApplied},
		"stable is asked too late":    {cfg: config.KubeSpan{Endpoints: resources.EndpointsStable}, machine: newVM(earlier), want: open, warning: notApplied},
		"all is asked too late":       {cfg: config.KubeSpan{Endpoints: resources.EndpointsAll}, machine: newVM(having(stable)), want: hidden, warning: notApplied},
		"an earlier release showed":   {machine: newVM(earlier, patched(open)), want: open},
		"an earlier release hid":      {machine: newVM(earlier, patched(hidden)), want: hidden},
		"and its way may have closed": {machine: newVM(earlier, patched(hidden), behindNAT), want: open},
		"rules on Talos 1.12":         {cfg: direct, machine: newVM(), want: open, warning: notApplied},
		"rules on Talos 1.13":         {cfg: direct, machine: newVM(func(m *Announcer) { m.TalosVersion = "v1.13.3" }), want: withRules},
		"rules after an upgrade":      {cfg: direct, machine: newVM(func(m *Announcer) { m.Guest.Talos = newTalos }), want: withRules},
		"and while its key fails":     {cfg: direct, machine: newVM(patched(withRules)), want: withRules},
	} {
		test.want.Endpoints = endpoints

		patch, version, warnings := MachinePatch(test.cfg, test.machine, endpoints)
		assert.Equal(t, test.want, patch, name)
		assert.Equal(t, test.warning, reasonOf(warnings), name)

		_, err := patch.Encode(version)
		assert.NoError(t, err, name)
	}
}

func TestAMoveChangesTheMode(t *testing.T) {
	t.Parallel()

	var (
		all    = allFor(resources.ObstacleJoinedEarlier)
		moving = func(m *Announcer) { m.Moving, m.Unconfigured = true, false }
	)

	for name, test := range map[string]struct {
		asked, want resources.EndpointsMode
		machine     Announcer
	}{
		"to stable":                  {resources.EndpointsStable, resources.EndpointsStable, newVM(having(all), moving)},
		"of an earlier release":      {resources.EndpointsStable, resources.EndpointsStable, newVM(having(resources.Announcement{}), moving)},
		"to all":                     {resources.EndpointsAll, resources.EndpointsAll, newVM(having(stable), moving)},
		"not unasked":                {"", resources.EndpointsAll, newVM(having(all), moving)},
		"not without a path":         {resources.EndpointsStable, resources.EndpointsAll, newVM(having(all), moving, behindNAT, overlapping)},
		"to a pool without a path":   {"", resources.EndpointsAll, newVM(having(stable), moving, nodePortPool, overlapping)},
		"to a pool with the same IP": {"", resources.EndpointsStable, newVM(having(stable), moving, nodePortPool)},
		"between its two Services":   {"", resources.EndpointsStable, newVM(having(stable), moving, nodePortPool, serviceIsGone)},
	} {
		test.machine.MovesTo = test.asked

		assert.Equal(t, test.want, ChooseAnnouncement(config.KubeSpan{Endpoints: resources.EndpointsStable}, test.machine).Mode, name)
	}
}

func TestAMachineThatMovesToNoServiceShowsItsAddressesThoughItsSubnetsAreUnknown(t *testing.T) {
	t.Parallel()

	var m Announcer

	m.Moving, m.HasPatch, m.Setup = true, true, Setup{Form: resources.FormLegacy, Cluster: "prod"}
	m.Claim.Frozen.Type, m.Claim.Announcement.Mode = resources.PoolStatic, resources.EndpointsStable

	assert.Equal(t, resources.Announcement{Mode: resources.EndpointsAll, Obstacle: resources.ObstacleNoPath}, ChooseAnnouncement(config.KubeSpan{}, m))
}
