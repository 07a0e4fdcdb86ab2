// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package config_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/config"
)

// pool returns a file whose pool p has the given fields, from line 3 on.
func pool(fields ...string) string {
	return "pools:\n  p:\n    " + strings.Join(fields, "\n    ") + "\n"
}

// rules returns a list of rules, one on each line after the first.
func rules(rules ...string) string {
	return "expose:\n  - {" + strings.Join(rules, "}\n  - {") + "}\n"
}

// apiServerPool is like pool, but only an API server endpoint uses it.
func apiServerPool(fields ...string) string {
	return pool(fields...) + "  default: {type: NodePort}\n" + rules("machineSet: a, apiServer: {pool: p, "+aRange+"}")
}

func annotation(letter string, count int) string {
	return "annotations: {a: '" + strings.Repeat(letter, count) + "'}"
}

// many returns entries that differ in two numbers, each of which fits a byte.
func many(format string, count int) string {
	entries := make([]string, count)
	for i := range entries {
		entries[i] = fmt.Sprintf(format, i>>8, i&0xff)
	}

	return strings.Join(entries, ",")
}

const (
	anAddress  = "address: 203.0.113.10"
	aRange     = "sourceRanges: 192.0.2.0/24"
	aUUID      = "3f2b8c1e-7a4d-4e9b-9c55-0d6e1f2a3b4c"
	lowAndHigh = "pools: {a: {ports: 1-9}, b: {ports: 10-19}}\n"
)

// Each of these has one mistake, and so must get one message.
var refused = []struct{ text, message string }{
	// Syntax and shape.
	{"pools:\n\tp: {}", "line 2: YAML does not allow a tab"},
	{"expose:\n  - machineSet: *-control-planes", "line 2: YAML gives the first character of this glob another meaning"},
	{"backend:\n  selector:\n    a: {{ .RequestID }}", "line 3: backend.selector.a: YAML reads {{ as the start of a map"},
	{"backend:\n  addresses:\n    - {{ .RequestID }}.example.net", "line 3: YAML reads {{ as the start of a map"},
	{"```yaml\npools: {}\n```", "line 1: this is the fence of a Markdown code block"},
	{"pools: {}\n// note\nexpose: []", "line 2: YAML has no // comments"},
	{"pools: @", "line 1: not valid YAML"},
	{"pools: {}\n# \u0081", "line 2: holds a control character"},
	{"pools: {}\r\n\x1a", `line 2: holds a control character, "\x1a"`},
	{"p\x00o\x00o\x00l\x00s\x00:\x00\n\x00", "UTF-16 with no byte order mark, save it as UTF-8"},
	{"\x00p\x00o\x00o\x00l\x00s\x00:\x00\n", "UTF-16 with no byte order mark, save it as UTF-8"},
	{"\xff\xfe\x00\x00p\x00\x00\x00", "save it as UTF-8"},
	{"pools: {}\n# caf\xe9\n", "line 2: is not UTF-8"},
	{"pools: *other", "no anchor has its name"},
	{"pools: {a: 1\nexpose: []", "not valid YAML"},
	{"pools: {}\n---\nexpose: []", "line 3: a second YAML document, after the one at line 1"},
	{"just text", "line 1: must have fields"},
	{"pools: [a]\n" + rules("machineSet: a, pool: a"), "line 1: pools: must be a map"},
	{"expose: [prod]", "expose[0]: must have fields"},
	{"expose:\n  -\n", "line 2: expose[0]: is empty"},
	{"expose:\n  - machineSet: !prod-*", "leading ! as a tag"},
	{"colour: red", "colour: unknown field; use one of: pools, expose, kubespan, backend"},
	{"mtu: 1320", "mtu: unknown field; it belongs under kubespan"},
	{"pools:\n  a: {}\n  a: {}", "line 3: pools.a: is given twice, here and at line 2"},

	// Single fields of a pool.
	{"pools: {my pool: {}}", `pools["my pool"]: a pool's name becomes the value of a label`},
	{pool("type: LoadBalancr"), `line 3: pools.p.type: unknown value "LoadBalancr"; did you mean "LoadBalancer"?`},
	{pool("type: [NodePort]", "nodeSelector: {a: b}"), "pools.p.type: must be a single value"},
	{pool("share: true"), "use one of: none, pool, machineSet"},
	{pool("trafficPolicy: Node"), "use one of: Cluster, Local"},
	{pool("loadBalancer: metalb", anAddress), `did you mean "metallb"?`},
	{pool("ports: 52999-52000"), "runs backwards; write 52000-52999"},
	{pool("ports: 0"), "use ports from 1 to 65535"},
	{pool("ports: 65000-65536"), "use ports from 1 to 65535"},
	{pool("ports: [52000, 52999]"), "one port or one range"},
	{pool("ports: 1..9") + rules("machineSet: a, ports: 2"), "neither a port nor a range"},
	{pool("address: lb.example.net"), "a host name under advertise"},
	{pool("address: 127.0.0.1"), "cannot be reached from another host"},
	{pool("address: 0.0.0.0"), "cannot be reached from another host"},
	{pool("advertise: 224.0.0.1"), "cannot be reached from another host"},
	{pool("advertise: 2001:db8::1%eth0"), "has a zone"},
	{pool("address: ::ffff:192.0.2.1"), "write 192.0.2.1"},
	{pool("advertise: 203.0.113.300"), "neither an IP address nor a host name"},
	{pool("advertise: lb.example.net:51820"), "neither an IP address nor a host name"},
	{pool("advertise: [a.example, A.example.]"), "advertise[1]: repeats pools.p.advertise[0] (line 3)"},
	{pool("advertise: [a, b, c, d, e, f, g, h, i]"), "keep at most 8"},
	{pool("sourceRanges: 192.0.2.7/24"), "write 192.0.2.0/24 for the network, or 192.0.2.7 for the one address"},
	{pool("sourceRanges: 192.0.2.0/33"), "is not a network"},
	{pool("sourceRanges: ::ffff:192.0.2.0/120"), "IPv4 network written as IPv6"},
	{pool("ipFamilies: [IPv4, ipv4]"), "ipFamilies[1]: repeats"},
	{pool("ipFamilies: IPv5", anAddress), `unknown value "IPv5"`},
	{pool("class: a b"), "no load balancer class"},
	{pool("labels: {a: b c}"), "no valid label value"},
	{pool("annotations: {a/b/c: d}"), "no valid key"},
	{pool(annotation("x", 20<<10)), "line 3: pools.p.annotations: these make the copy of the settings in each patch request 20"},
	{pool(annotation("<", 3<<10)), "past Omni's limit of 16 KiB"},
	{pool("annotations: {a: b}", "labels: {"+many("key-%d-%d: value", 1000)+"}"), "line 4: pools.p.labels: these make the copy"},
	{pool("sourceRanges: [" + many("10.%d.%d.0/24", 1200) + "]"), "line 3: pools.p.sourceRanges: these make the copy"},
	{pool("type: External", "nodeSelector: {"+many("key-%d-%d: value", 1000)+"}"), "line 4: pools.p.nodeSelector: these make the copy"},
	{apiServerPool(annotation("<", 40<<10)), "line 3: pools.p.annotations: these make the annotations of the Service of expose[0].apiServer (line 6)"},
	{rules("machineSet: a, apiServer: {sourceRanges: [" + many("10.%d.%d.1", 16000) + "]}"), "line 2: expose[0].apiServer.sourceRanges: these make the annotations"},
	{pool("labels: {omni-kubespan.dev/owner: me}"), "kept for omni-kubespan itself"},
	{pool("annotations: {omni-kubespan.dev/claim: me}"), "kept for omni-kubespan itself"},
	{pool("type: NodePort", "nodeSelector: {a b: c}"), "no valid key"},

	// Types of pool.
	{"pools:\n  b: {ports: 1-5}\n  a: {type: NodePort, ports: 5-9}", "line 3: pools.a.ports: 5-9 overlaps 1-5 of pools.b.ports (line 2)"},
	{"pools: {a: {}, b: {}}", "52000-52999 overlaps 52000-52999"},
	{pool("nodeSelector: {a: b}"), "means nothing when pools.p.type is LoadBalancer"},
	{pool("type: NodePort", aRange), "line 4: pools.p.sourceRanges: means nothing when pools.p.type (line 3) is NodePort; Kubernetes does not enforce it"},
	{pool("type: NodePort", anAddress), "use advertise"},
	{pool("type: NodePort", "allocateNodePorts: false"), "allocateNodePorts: means nothing"},
	{pool("type: NodePort", "trafficPolicy: Local"), "set pools.p.advertise"},
	{pool("type: External", "ports: 52000"), "ports: means nothing"},
	{pool("type: External", "labels: {a: b}"), "labels: means nothing"},
	{pool("type: Static", anAddress), "line 2: pools.p.ports: is missing"},
	{pool("type: Static", "ports: 52000"), "address: is missing"},
	{pool("type: Static", "ports: 52000", anAddress, "share: pool"), "share: means nothing"},

	// Load balancers.
	{pool("loadBalancer: metallb", "share: pool", "trafficPolicy: Local"), "line 5: pools.p.trafficPolicy: Local cannot go with pools.p.share (line 4): pool"},
	{pool("loadBalancer: metallb", "share: machineSet", "trafficPolicy: Local"), "Local cannot go with pools.p.share (line 4): machineSet"},
	{pool("loadBalancer: metallb", anAddress), "set pools.p.share to pool"},
	{pool("loadBalancer: metallb", "share: machineSet", anAddress), "pools.p.address (line 5) names one for all"},
	{pool("loadBalancer: metallb", "share: pool", "address: [192.0.2.1, 192.0.2.2]"), "second IPv4 address"},
	{pool("ipFamilies: IPv6", anAddress), "a family that pools.p.ipFamilies (line 3) lacks"},
	{pool("ipFamilies: [IPv4, IPv6]", anAddress), "has no IPv6 address"},
	{pool("loadBalancer: metallb", "annotations: {metallb.io/allow-shared-ip: a}"), "collides"},
	{pool("loadBalancer: metallb", "annotations: {metallb.universe.tf/loadBalancerIPs: a}"), "collides"},
	{pool("share: pool"), "set pools.p.loadBalancer, or use pool and set pools.p.address"},
	{pool("share: machineSet", anAddress), "names one for all"},
	{pool(`address: [192.0.2.1, "2001:db8::1"]`), "spec.loadBalancerIP, which holds one address"},
	{pool("loadBalancer: kube-vip", "share: pool"), "shares only an address that is asked for"},
	{pool("loadBalancer: azure", "share: machineSet"), "shares only an address that is asked for"},
	{pool("loadBalancer: azure", "class: a"), "ignores a Service that has a class"},
	{pool("loadBalancer: cilium", "class: io.cilium/l2-announcer", "share: pool"), "several nodes would answer"},
	{pool("loadBalancer: calico", "share: pool"), "shares no address"},
	{pool("loadBalancer: calico", anAddress), "can serve one machine only"},
	{pool("loadBalancer: k3s", anAddress), "cannot be asked for an address"},
	{pool("loadBalancer: k3s", "share: machineSet"), "nodes' addresses"},
	{pool("loadBalancer: k3s", "ports: 51800-51899"), "WireGuard may use 51820"},
	{pool("loadBalancer: k3s", "trafficPolicy: Local", "allocateNodePorts: false"), "sends traffic to the node port"},
	{pool("loadBalancer: aws", anAddress), "cannot be asked for an address"},
	{pool("loadBalancer: aws", "allocateNodePorts: no", "annotations: {service.beta.kubernetes.io/aws-load-balancer-nlb-target-type: instance}"), "to the node port"},
	{"pools:\n  a: &a {loadBalancer: metallb, share: pool, " + anAddress + "}\n  b: {<<: *a, ports: 1-9}", "203.0.113.10 is also in pools.a.address (line 2)"},

	// Rules.
	{rules("pool: default"), "line 2: expose[0].machineSet: is missing"},
	{rules("machineSet: 'a['"), "no valid glob"},
	{rules("machineSet: 'a, b'"), "one name or glob in each rule"},
	{rules("machineSet: “*-workers”"), "quotation mark"},
	{rules("machineSet: " + strings.Repeat("a", 254)), "limit of 253 bytes"},
	{rules("machineSet: a, pool: Default"), `there is no pool "Default"; did you mean "default"?`},
	{"pools: {a: {}, b: {type: External}}\n" + rules("machineSet: a"), "expose[0].pool: is needed"},
	{rules("machineSet: a, ports: 52990-53000"), "not within 52000-52999 of pools.default.ports"},
	{rules("machineSet: 'a*', ports: 52000"), "expose[0].machineSet (line 2) is a glob"},
	{rules("machineSet: a, ports: 52001", "machineSet: b, ports: 52000-52009"), "overlaps 52001 of expose[0].ports (line 2)"},
	{rules("machineSet: 'a*'", "machineSet: ab, ports: 52000"), "line 3: expose[1]: never applies, since expose[0] (line 2)"},
	{rules("machineSet: '*'", "machineSet: 'a*', apiServer: {"+aRange+"}"), "never applies"},
	{"pools: {default: {}, b: {type: External}}\n" + rules("machineSet: a", "machineSet: a, pool: b"), "never applies"},
	{pool("type: NodePort") + rules("machineSet: a, ports: 31000"), "while Kubernetes picks the ports"},
	{pool("type: External") + rules("machineSet: a, ports: 31000"), "others choose the ports"},

	// Rules for one machine, and rules that deny or are followed.
	{rules("running: follow"), "or name one machine in expose[0].machine"},
	{rules("machine: a, machineSet: a"), "line 2: expose[0].machine: cannot go with expose[0].machineSet (line 2)"},
	{rules("machine: 'a-*'"), "is a glob, but this names one machine"},
	{rules("machine: 'a, b'"), "neither a request ID nor a UUID"},
	{rules("machine: " + strings.Repeat("a", 254)), "neither a request ID nor a UUID"},
	{lowAndHigh + rules("machine: [a, b]"), "expose[0].machine: must be a single value"},
	{rules("machine: "+aUUID, "machine: "+strings.ToUpper(aUUID)), "line 3: expose[1].machine: repeats expose[0].machine (line 2)"},
	{rules("machine: a, apiServer: {" + aRange + "}"), "serves a whole set"},
	{rules("machine: a, pool: other"), `there is no pool "other"`},
	{lowAndHigh + rules("machine: a, ports: 99"), "99 is not among the ports of any of the pools (line 1)"},
	{lowAndHigh + rules("machine: a, ports: 9-11"), "9-11 is not within 1-9 of pools.a.ports"},
	{lowAndHigh + rules("machine: a, pool: b, ports: 1"), "1 is not within 10-19 of pools.b.ports"},
	{pool("ports: 1..9") + rules("machine: a, ports: 2"), "neither a port nor a range"},
	{rules("machine: a, ports: 52000", "machine: b, ports: 52000-52001"), "overlaps 52000 of expose[0].ports (line 2)"},
	{lowAndHigh + rules("machineSet: a, expose: never"), "write true or false"},
	{rules("machineSet: a, expose: false, pool: default"), "expose[0].pool: means nothing when expose[0].expose (line 2) is false"},
	{rules("machine: a, expose: false, ports: 52000"), "expose[0].ports: means nothing"},
	{rules("machineSet: a, expose: false, apiServer: {" + aRange + "}"), "expose[0].apiServer: means nothing"},
	{rules("machineSet: a, running: folow, pause: 6m"), `did you mean "follow"?`},
	{rules("machineSet: a, running: true"), "use one of: keep, follow"},
	{rules("machineSet: a, running: follow, pause: 6"), `line 2: expose[0].pause: "6" is not a duration; write a number with the unit`},
	{rules("machineSet: a, running: follow, pause: 1d"), "is not a duration"},
	{rules("machineSet: a, running: follow, pause: 0"), "is no wait at all"},
	{rules("machineSet: a, running: follow, pause: -1m"), "is no wait at all"},
	{rules("machineSet: a, running: follow, pause: 24h1s"), "not between 0 and 24h"},
	{rules("machineSet: a, pause: 6m"), "set expose[0].running to follow"},
	{rules("machine: a, pause: 6m", "machineSet: a"), "set expose[0].running to follow"},
	{rules("machine: a, running: keep, pause: 6m", "machineSet: a, running: follow"), "set expose[0].running (line 2) to follow"},
	{rules("machineSet: 'a*'", "machineSet: ab, expose: false"), "line 3: expose[1]: never applies"},
	{rules("machineSet: 'a*'", "machineSet: 'ab-*', running: follow"), "never applies"},
	{rules("machineSet: '*', expose: false, running: follow", "machineSet: a"), "never applies"},
	{rules("machineSet: '*', running: follow", "machineSet: a, running: keep"), "never applies"},
	{rules("machineSet: '*', running: follow", "machineSet: a, running: follow, pause: 1h"), "never applies"},

	// Tenants.
	{pool("machineSets: []"), "line 3: pools.p.machineSets: is empty"},
	{pool("machineSets:"), "remove it to admit all"},
	{pool("machineSets: a, b") + rules("machineSet: a"), "pools.p.machineSets[0]: \"a, b\" has a space"},
	{pool("machineSets: [a, a]"), "machineSets[1]: repeats"},
	{pool("machineSets: [" + many("a%d-%d", 65) + "]"), "past the limit of 64"},
	{pool("machineSets: 'a-*'") + rules("machineSet: b"), `line 5: expose[0].pool: pools.p.machineSets (line 3) does not admit "b"`},
	{pool("machineSets: ['a-*', c]") + rules("machineSet: 'b-*', pool: p"), `does not admit "b-*"`},
	{pool("machineSets: '*-workers'") + rules("machineSet: '*-planes'"), "does not admit"},
	{apiServerPool("machineSets: b"), "expose[0].apiServer.pool: pools.p.machineSets (line 3) does not admit"},
	{pool(anAddress, "share: pool", "shareKey: a"), "set pools.p.loadBalancer, or put the key in an annotation"},
	{pool("loadBalancer: k3s", "share: pool", "shareKey: a"), "has no sharing key"},
	{pool("loadBalancer: metallb", "shareKey: a"), "line 4: pools.p.shareKey: puts the whole pool on one address, but pools.p.share is none"},
	{pool("loadBalancer: metallb", "share: machineSet", "shareKey: a"), "set that to pool"},
	{pool("loadBalancer: cilium", "share: pool", "shareKey: a,b"), "is no sharing key"},
	{pool("loadBalancer: kube-vip", "share: pool", anAddress, "shareKey: Edge"), "cannot name the Lease"},
	{pool("type: NodePort", "shareKey: a"), "shareKey: means nothing"},
	{"pools:\n  a: &a {loadBalancer: metallb, share: pool, shareKey: a, " + anAddress + "}\n  b: {<<: *a, ports: 1-9, shareKey: b}", "the same shareKey"},
	{pool("addressRanges: []"), "addressRanges: is empty"},
	{pool("addressRanges: 203.0.113.7/24"), "write 203.0.113.0/24"},
	{pool("addressRanges: 203.0.113.1-203.0.113.9", anAddress), "is not a network"},
	{pool("addressRanges: [" + many("10.%d.%d.0/24", 65) + "]"), "past the limit of 64"},
	{pool("addressRanges: 192.0.2.0/24", anAddress), "line 4: pools.p.address[0]: 203.0.113.10 lies outside pools.p.addressRanges (line 3)"},
	{pool("addressRanges: 192.0.2.0/24") + rules("machineSet: a, apiServer: {"+aRange+", "+anAddress+"}"), "apiServer.address[0]: 203.0.113.10 lies outside"},
	{pool("addressRanges: 192.0.2.0/24", "advertise: a.example"), "is announced in their place"},
	{pool("addressRanges: 192.0.2.0/24", "ipFamilies: [IPv4, IPv6]"), "has no IPv6 network"},
	{pool("type: Static", "ports: 1", anAddress, "addressRanges: 192.0.2.0/24"), "addressRanges: means nothing"},

	// DHCP.
	{pool("loadBalancer: kube-vip", "annotations: {kube-vip.io/loadbalancerIPs: 0.0.0.0}"), "ask for DHCP with `address: 0.0.0.0`"},
	{pool("loadBalancer: metallb", "share: pool", "address: 0.0.0.0"), "for DHCP give a pool `loadBalancer: kube-vip`"},
	{pool("loadBalancer: kube-vip", "address: 0.0.0.0", "share: pool"), "an address of its own; use none"},
	{pool("loadBalancer: kube-vip", "address: 0.0.0.0", "ipFamilies: IPv6"), "remove IPv6"},
	{pool("loadBalancer: kube-vip", "advertise: 0.0.0.0"), "cannot be reached from another host"},

	// The API server's Service.
	{rules("machineSet: a, apiServer: "), "apiServer.sourceRanges: is missing"},
	{rules("machineSet: a, apiServer: {port: 0, " + aRange + "}"), "from 1 to 65535"},
	{rules("machineSet: a, apiServer: {pool: b, " + aRange + "}"), `apiServer.pool: there is no pool "b"`},
	{pool("type: NodePort") + rules("machineSet: a, apiServer: {"+aRange+"}"), "must be a LoadBalancer pool"},
	{rules("machineSet: 'a*', apiServer: {" + aRange + ", " + anAddress + "}"), "serves one set"},
	{pool(anAddress) + rules("machineSet: a, apiServer: {"+aRange+", "+anAddress+"}"), "is also in pools.p.address (line 3)"},
	{pool("loadBalancer: aws") + rules("machineSet: a, apiServer: {"+aRange+", "+anAddress+"}"), "cannot be asked for an address"},
	{rules("machineSet: a, apiServer: &a {"+aRange+", "+anAddress+"}", "machineSet: b, apiServer: *a"), "is also in expose[0].apiServer.address"},

	// KubeSpan.
	{"kubespan: {mtu: 1200}", "line 1: kubespan.mtu: 1200 is outside 1280 to 65535; use the MTU of the machines' link less 80, such as 1320 for a link of 1400"},
	{"kubespan: {peerInterval: 0s}", "or never"},
	{"kubespan: {peerInterval: 2h}", "is not between 0 and 1h"},
	{"kubespan: {mtu: 1279}", "is outside"},
	{"kubespan: {enable: true}", "use one of: auto, legacy, document, never"},
	{"kubespan: {hideLocalEndpoints: true, endpoints: all}", "true contradicts kubespan.endpoints"},
	{"kubespan: {hideLocalEndpoints: false, endpoints: stable}", "false contradicts kubespan.endpoints"},
	{"kubespan: {endpoints: stabel}", "kubespan.endpoints: unknown value"},
	{"kubespan: {directNetworks: 0.0.0.0/0}", "traffic to workers past the tunnel"},
	{"kubespan: {directNetworks: 10.244.1.0/16}", "write 10.244.0.0/16"},
	{"kubespan: {directNetworks: [10.244.0.0/16, 10.244.0.0/16]}", "repeats kubespan.directNetworks[0]"},
	{"kubespan: {directNetworks: [" + strings.Repeat("10.0.0.0/8, ", 9) + "]}", "past the limit of 8"},

	// Backends.
	{"backend:\n  selector: {a: '{{ .RequestID }}'}\n  addresses: a.example", "line 3: backend.addresses: cannot go with backend.selector (line 2)"},
	{"backend: {selector: {a: b}}", "is the same for all machines"},
	{"backend: {selector: {a: '{{ .MachineSet }}'}}", "is the same for all machines"},
	{"backend: {selector: {a: '{{ slice .RequestID 0 7 }}'}}", "is the same for all machines"},
	{"backend: {selector: {vm.kubevirt.io/name: 'vm.{{ .RequestID }}'}}", "is the same for all machines"},
	{"backend: {selector: {a: '{{ .RequestId }}'}}", `did you mean "RequestID"?`},
	{"backend: {selector: {a: '{{ .MachineID }}'}}", "not known yet"},
	{"backend: {selector: {a: '{{ .RequestID'}}", "no valid template"},
	{"backend: {selector: {a: 'vm/{{ .RequestID }}'}}", "no valid label value"},
	{"backend: {addresses: '{{ range 9000000000 }}{{ end }}'}", "has a loop"},
	{`backend: {addresses: '{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}'}`, "has a loop"},
	{"backend: {addresses: '{{ .RequestID | js }}'}", "function js is not available"},
	{`backend: {addresses: '{{ printf "%999999d" 1 }}'}`, "limit of 1024 bytes"},
	{`backend: {addresses: '{{ .RequestID` + strings.Repeat(` | replace "" "aaaa"`, 30) + ` }}'}`, "limit of 1024 bytes"},
	{"backend: {addresses: " + strings.Repeat("a", 1025) + "}", "limit of 1024 bytes"},
	{"backend: {addresses: '{{ .InfraID }}:51820'}", "neither an IP address nor a host name"},
	{"backend: {addresses: 127.0.0.1}", "cannot be reached"},
	{"backend: {addresses: ''}", "is empty"},
	{"backend: {addresses: [a, b, c, d, e, f, g, h, i]}", "limit of 8 templates"},
}

func TestRefused(t *testing.T) {
	for _, test := range refused {
		t.Run(test.message, func(t *testing.T) {
			_, err := config.Parse([]byte(test.text))
			require.ErrorContains(t, err, test.message)
			assert.NotContains(t, err.Error(), "\n")
			assert.Contains(t, err.Error(), "; ", "a cure follows the cause")
		})
	}
}

func TestAcceptedAtTheEdge(t *testing.T) {
	for _, text := range []string{
		"kubespan: {mtu: 1280, hideLocalEndpoints: true}",
		`kubespan: {endpoints: Stable, keepRetired: no, directNetworks: [10.244.0.0/16, "fd00:10:244::/56"]}`,
		pool(aRange) + "kubespan: {hideLocalEndpoints: true}",
		"pools: {a: {ports: 1-5}, b: {ports: 6-65535}, c: {type: NodePort}, d: {type: NodePort}}",
		pool(anAddress),
		pool(annotation("x", 15<<10)),
		apiServerPool(annotation("x", 120<<10)),
		pool(anAddress, "share: pool", "annotations: {metallb.io/allow-shared-ip: mine}"),
		pool("loadBalancer: metallb", anAddress, "ports: 52000"),
		pool("loadBalancer: metallb", "trafficPolicy: Local", "annotations: {metallb.io/address-pool: a, Example.com/a: b}"),
		pool("loadBalancer: calico", `address: [192.0.2.1, "2001:db8::1"]`, "ports: 52000"),
		pool("loadBalancer: k3s", "share: pool", "allocateNodePorts: false"),
		pool("advertise: [a, b, c, d, e, f, g, h]"),
		pool("type: External", "advertise: a.example", "nodeSelector: {a: b}", "ipFamilies: IPv6", "hairpin: true", "labels: {}"),
		"pools: {a: {type: Static, ports: 1, " + anAddress + "}, b: {type: Static, ports: 2, " + anAddress + "}}",
		"pools: {default: {type: NodePort}, lb: {}}\n" + rules("machineSet: 'a*', apiServer: {pool: lb, "+aRange+"}"),
		rules("machineSet: a, ports: 52000-52999", "machineSet: '*'", "machineSet: b"),
		lowAndHigh + rules("machineSet: 'a*', pool: a", "machineSet: 'ab*', pool: b"),
		lowAndHigh + rules("machineSet: a, pool: a, ports: 1-3", "machine: a-1, ports: 2", "machine: a-2", "machineSet: '*', expose: no"),
		rules("machineSet: '*', running: Follow, pause: 24h", "machine: a, pause: 1ms", "machine: b, expose: false"),
		rules("machineSet: 'a?', expose: false", "machineSet: 'a*'"),
		pool("machineSets: ['a-*', '[b-c]']") + rules("machineSet: b", "machineSet: '*-planes'", "machineSet: d, expose: false"),
		"pools:\n  a: &a {loadBalancer: metallb, share: pool, shareKey: Edge_1, " + anAddress + "}\n  b: {<<: *a, ports: 1-9}",
		"pools:\n  a: &a {loadBalancer: kube-vip, address: 0.0.0.0, addressRanges: 192.0.2.0/24}\n  b: {<<: *a, ports: 1-9}",
		`backend: {addresses: ['10.0.0.{{ .InfraID | trimPrefix "vm-" }}', '{{ slice .MachineID 0 8 }}.example.net']}`,
	} {
		_, err := config.Parse([]byte(text))
		assert.NoError(t, err, text)
	}
}

func TestValidateWhatWasBuiltInGo(t *testing.T) {
	require.NoError(t, config.Config{}.Validate())

	extended := mustParse(t, "pools: {default: {}, b: {type: External}}\n"+rules("machineSet: '*', pool: b"))
	extended.Expose = append(extended.Expose, config.Rule{MachineSet: "from-a-flag"})
	require.NoError(t, extended.Validate())

	withdrawn := mustParse(t, pool("machineSets: a")+rules("machineSet: from-a-flag, expose: false, running: follow"))
	withdrawn.Expose = append(withdrawn.Expose, config.Rule{MachineSet: "from-a-flag"})
	require.NoError(t, withdrawn.Validate())

	backwards := config.Config{Expose: []config.Rule{{MachineSet: "a", Running: config.RunningFollow, Pause: -1}}}
	require.ErrorContains(t, backwards.Validate(), "expose[0].pause")

	err := config.Config{
		Pools:    map[string]config.Pool{"p": {Ports: config.PortRange{Last: 9}, Address: []netip.Addr{{}}, SourceRanges: []netip.Prefix{{}}}},
		Expose:   []config.Rule{{MachineSet: "["}},
		KubeSpan: config.KubeSpan{MTU: 1 << 16},
	}.Validate()
	require.Error(t, err)

	var fields []string

	for line := range strings.Lines(err.Error()) {
		field, _, _ := strings.Cut(line, ":")
		fields = append(fields, field)
	}

	assert.Equal(t, []string{"pools.p.ports", "pools.p.address[0]", "pools.p.sourceRanges[0]", "expose[0].machineSet", "kubespan.mtu"}, fields)
}
