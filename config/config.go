// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package config holds the configuration's types, parser and validation.
package config

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/internal/service/loadbalancer"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// DefaultPool is the pool of a rule that names none, unless there is only one pool.
const DefaultPool = "default"

// Config says which machines are exposed, and how.
type Config struct {
	Pools    map[string]Pool `yaml:"pools"`
	Expose   []Rule          `yaml:"expose"`
	KubeSpan KubeSpan        `yaml:"kubespan"`
	Backend  Backend         `yaml:"backend"`
}

// Pool is a source of ports and addresses.
type Pool struct {
	Type              resources.PoolType      `yaml:"type"`
	Ports             PortRange               `yaml:"ports"`
	LoadBalancer      string                  `yaml:"loadBalancer"`
	Address           []netip.Addr            `yaml:"address"`
	Share             resources.Share         `yaml:"share"`
	Advertise         []Host                  `yaml:"advertise"`
	SourceRanges      []netip.Prefix          `yaml:"sourceRanges"`
	Class             string                  `yaml:"class"`
	Annotations       map[string]string       `yaml:"annotations"`
	Labels            map[string]string       `yaml:"labels"`
	TrafficPolicy     resources.TrafficPolicy `yaml:"trafficPolicy"`
	IPFamilies        []resources.IPFamily    `yaml:"ipFamilies"`
	NodeSelector      map[string]string       `yaml:"nodeSelector"`
	AllocateNodePorts *bool                   `yaml:"allocateNodePorts"`
	Hairpin           bool                    `yaml:"hairpin"`
	// MachineSets are globs of the sets that may use the pool. All may, if there is none.
	MachineSets []string `yaml:"machineSets"`
	// ShareKey replaces the sharing key that is made of the provider's ID and the pool's name.
	ShareKey string `yaml:"shareKey"`
	// AddressRanges limit which discovered addresses are announced, and admit nodes' InternalIPs.
	AddressRanges []netip.Prefix `yaml:"addressRanges"`
}

// ClaimSettings returns what a machine's claim keeps of the pool.
func (p Pool) ClaimSettings() (resources.FrozenSettings, resources.Settings) {
	frozen := resources.FrozenSettings{
		Type: p.Type, LoadBalancer: p.LoadBalancer, Address: p.Address, Share: p.Share, ShareKey: p.ShareKey, Class: p.Class, IPFamilies: p.IPFamilies,
	}

	if p.usesDHCP() {
		frozen.DHCP, frozen.Address, frozen.IPFamilies = true, nil, []resources.IPFamily{resources.IPv4}
	}

	return frozen, resources.Settings{
		Advertise:         xslices.Map(p.Advertise, func(host Host) string { return string(host) }),
		SourceRanges:      p.SourceRanges,
		Annotations:       p.Annotations,
		Labels:            p.Labels,
		TrafficPolicy:     p.TrafficPolicy,
		NodeSelector:      p.NodeSelector,
		AllocateNodePorts: p.AllocateNodePorts,
		Hairpin:           p.Hairpin,
		AddressRanges:     p.AddressRanges,
	}
}

// usesDHCP reports whether the pool's address is no address, but its load balancer's way to ask for a lease.
func (p Pool) usesDHCP() bool {
	preset, _ := loadbalancer.Lookup(p.LoadBalancer)

	return preset.HasDHCP && slices.Equal(p.Address, []netip.Addr{netip.IPv4Unspecified()})
}

// Host is an IP address or a host name.
type Host string

// Rule decides for the machine sets that match a glob, or for one machine. A machine's own rule wins, and then the first that matches its set.
type Rule struct {
	MachineSet string     `yaml:"machineSet"`
	Pool       string     `yaml:"pool"`
	Ports      PortRange  `yaml:"ports"`
	APIServer  *APIServer `yaml:"apiServer"`
	// Machine, in place of MachineSet, is the request ID or the UUID of one machine.
	Machine string `yaml:"machine"`
	// Expose, if false, keeps machines from an endpoint whatever their provider data says.
	Expose  *bool   `yaml:"expose"`
	Running Running `yaml:"running"`
	// Pause is the wait between two machines of a set that follow the rule. Zero means as long as peers may need.
	Pause time.Duration `yaml:"pause"`
}

// Running says what becomes of running machines when their rule or pool is edited.
type Running string

// The values of Running. The default is RunningKeep.
const (
	RunningKeep   Running = "keep"
	RunningFollow Running = "follow"
)

// APIServer gives a machine set one TCP Service to its Kubernetes API servers.
type APIServer struct {
	// Pool is the LoadBalancer pool whose load balancer, class, annotations, labels and IP families apply. The default is the rule's.
	Pool         string         `yaml:"pool"`
	Port         uint16         `yaml:"port"`
	Address      []netip.Addr   `yaml:"address"`
	Advertise    []Host         `yaml:"advertise"`
	SourceRanges []netip.Prefix `yaml:"sourceRanges"`
}

// KubeSpan says how KubeSpan is configured.
type KubeSpan struct {
	Enable Enable `yaml:"enable"`
	MTU    uint32 `yaml:"mtu"`
	// HideLocalEndpoints is another way to set Endpoints to stable. In a file, false sets it to all.
	HideLocalEndpoints bool `yaml:"hideLocalEndpoints"`
	// Endpoints is chosen for each machine when empty.
	Endpoints   resources.EndpointsMode `yaml:"endpoints"`
	KeepRetired *bool                   `yaml:"keepRetired"`
	// DirectNetworks are reached past the tunnel. It is a pointer so that KubeSpan stays comparable.
	DirectNetworks *[]netip.Prefix `yaml:"directNetworks"`
	// PeerInterval is how often the operator key asks each machine for its peers. Zero means once a minute.
	PeerInterval Interval `yaml:"peerInterval"`
}

// Interval is the time between two calls, or Never.
type Interval time.Duration

// Never means that no call is made.
const Never Interval = -1

// KeepsRetired reports whether endpoints and certificate names stay in a patch when they are no longer current.
func (k KubeSpan) KeepsRetired() bool {
	return k.KeepRetired == nil || *k.KeepRetired
}

// Direct returns the DirectNetworks.
func (k KubeSpan) Direct() []netip.Prefix {
	return *cmp.Or(k.DirectNetworks, new([]netip.Prefix))
}

// Enable says in which form KubeSpan is turned on.
type Enable string

// The values of Enable.
const (
	EnableAuto     Enable = "auto"
	EnableLegacy   Enable = "legacy"
	EnableDocument Enable = "document"
	EnableNever    Enable = "never"
)

// Backend says where a machine's Service sends its traffic. It has a selector or addresses, never both. All values are templates.
type Backend struct {
	Selector  map[string]string `yaml:"selector"`
	Addresses []string          `yaml:"addresses"`
}

// ProviderData is the `kubespan` key of a MachineClass's provider data.
type ProviderData struct {
	Expose *bool     `yaml:"expose"`
	Pool   string    `yaml:"pool"`
	Ports  PortRange `yaml:"ports"`
}

const defaultAPIServerPort = 6443

var defaultPorts = PortRange{First: 52000, Last: 52999}

// Default returns the configuration that holds without a file: one LoadBalancer pool, and nothing exposed.
func Default() Config {
	return Config{}.WithDefaults()
}

// WithDefaults returns the configuration with all that was left out filled in. It does not change its receiver.
func (c Config) WithDefaults() Config {
	pools := c.Pools
	if len(pools) == 0 {
		pools = map[string]Pool{DefaultPool: {}}
	}

	c.Pools = make(map[string]Pool, len(pools))
	for name, pool := range pools {
		c.Pools[name] = pool.withDefaults()
	}

	c.Expose = slices.Clone(c.Expose)
	for i := range c.Expose {
		rule := &c.Expose[i]
		rule.Pool = c.poolOf(*rule)

		if rule.APIServer != nil {
			rule.APIServer = new(*rule.APIServer)
			rule.APIServer.Pool = cmp.Or(rule.APIServer.Pool, rule.Pool)
			rule.APIServer.Port = cmp.Or(rule.APIServer.Port, defaultAPIServerPort)
		}
	}

	c.KubeSpan.Enable = cmp.Or(c.KubeSpan.Enable, EnableAuto)

	if c.KubeSpan.HideLocalEndpoints {
		c.KubeSpan.Endpoints = cmp.Or(c.KubeSpan.Endpoints, resources.EndpointsStable)
	}

	if len(c.Backend.Selector) == 0 && len(c.Backend.Addresses) == 0 {
		c.Backend.Selector = map[string]string{kubeVirtNameLabel: "{{ .RequestID }}"}
	}

	return c
}

func (p Pool) withDefaults() Pool {
	p.Type = cmp.Or(p.Type, resources.PoolLoadBalancer)
	p.Share = cmp.Or(p.Share, resources.ShareNone)
	p.TrafficPolicy = cmp.Or(p.TrafficPolicy, resources.TrafficPolicyCluster)

	if p.Type == resources.PoolLoadBalancer {
		p.Ports = cmp.Or(p.Ports, defaultPorts)
	}

	return p
}

// PoolName returns the pool that is meant by a name, and whether it exists. The empty name means the only pool, else DefaultPool.
func (c Config) PoolName(named string) (string, bool) {
	if named == "" && len(c.Pools) == 1 {
		for name := range c.Pools {
			return name, true
		}
	}

	named = cmp.Or(named, DefaultPool)
	_, exists := c.Pools[named]

	return named, exists
}

// poolOf returns the pool that a rule means. A machine's rule may leave it to the rule of its set, and a rule that denies has none.
func (c Config) poolOf(rule Rule) string {
	if rule.Pool != "" || rule.Denies() {
		return rule.Pool
	}

	if rule.Machine == "" {
		if name, exists := c.PoolName(""); exists {
			return name
		}
	} else if !rule.Ports.IsZero() {
		// A port belongs to one pool.
		for _, name := range sortedKeys(c.Pools) {
			if c.Pools[name].Ports.Overlaps(rule.Ports) {
				return name
			}
		}
	}

	return ""
}

// Admits reports whether a machine set may use the pool.
func (p Pool) Admits(machineSet string) bool {
	return len(p.MachineSets) == 0 || slices.ContainsFunc(p.MachineSets, func(glob string) bool { return matches(glob, machineSet) })
}

// Matches reports whether the rule's glob matches the name of a machine set. A machine's rule matches no set.
func (r Rule) Matches(machineSet string) bool {
	return r.Machine == "" && matches(r.MachineSet, machineSet)
}

// Names reports whether this is the machine's own rule. One that gives a UUID is so only once the provider has reported it.
func (r Rule) Names(machine Machine) bool {
	return r.Machine != "" && (r.Machine == machine.RequestID || strings.EqualFold(r.Machine, machine.MachineID))
}

// Denies reports whether the rule says `expose: false`.
func (r Rule) Denies() bool {
	return r.Expose != nil && !*r.Expose
}
