// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package config_test

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const everyField = `pools:
  nodes:
    type: NodePort
    trafficPolicy: Local
    nodeSelector: {edge: "true"}
    advertise: [nodes.example.net]
    hairpin: true
  public:
    type: LoadBalancer
    ports: 52000-52099
    loadBalancer: metallb
    address: [203.0.113.10]
    share: pool
    sourceRanges: [192.0.2.7/32]
    class: example.com/lb
    annotations: {example.com/weight: "010"}
    labels: {team: net}
    ipFamilies: [IPv4]
    allocateNodePorts: false
    hairpin: true
expose:
  - machineSet: prod-control-planes
    pool: public
    ports: 52000-52004
    apiServer:
      pool: public
      port: 443
      address: [203.0.113.11]
      advertise: ["2001:db8::1"]
      sourceRanges: [198.51.100.0/24]
kubespan:
  enable: legacy
  mtu: 1320
  hideLocalEndpoints: true
backend:
  addresses: ["{{ .InfraID }}"]
`

func mustParse(t *testing.T, text string) config.Config {
	t.Helper()

	parsed, err := config.Parse([]byte(text))
	require.NoError(t, err)

	return parsed
}

func TestParseEveryField(t *testing.T) {
	assert.Equal(t, config.Config{
		Pools: map[string]config.Pool{
			"nodes": {
				Type: resources.PoolNodePort, Share: resources.ShareNone, TrafficPolicy: resources.TrafficPolicyLocal,
				NodeSelector: map[string]string{"edge": "true"}, Advertise: []config.Host{"nodes.example.net"}, Hairpin: true,
			},
			"public": {
				Type: resources.PoolLoadBalancer, Ports: config.PortRange{First: 52000, Last: 52099}, LoadBalancer: "metallb",
				Address: []netip.Addr{netip.MustParseAddr("203.0.113.10")}, Share: resources.SharePool,
				SourceRanges: []netip.Prefix{netip.MustParsePrefix("192.0.2.7/32")}, Class: "example.com/lb",
				Annotations: map[string]string{"example.com/weight": "010"}, Labels: map[string]string{"team": "net"},
				TrafficPolicy: resources.TrafficPolicyCluster, IPFamilies: []resources.IPFamily{resources.IPv4}, AllocateNodePorts: new(false), Hairpin: true,
			},
		},
		Expose: []config.Rule{{
			MachineSet: "prod-control-planes", Pool: "public", Ports: config.PortRange{First: 52000, Last: 52004},
			APIServer: &config.APIServer{
				Pool: "public", Port: 443, Address: []netip.Addr{netip.MustParseAddr("203.0.113.11")}, Advertise: []config.Host{"2001:db8::1"},
				SourceRanges: []netip.Prefix{netip.MustParsePrefix("198.51.100.0/24")},
			},
		}},
		KubeSpan: config.KubeSpan{Enable: config.EnableLegacy, MTU: 1320, HideLocalEndpoints: true, Endpoints: resources.EndpointsStable},
		Backend:  config.Backend{Addresses: []string{"{{ .InfraID }}"}},
	}, mustParse(t, everyField))
}

func savedForms() map[string]string {
	edit := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(everyField) }

	return map[string]string{
		"BOM and CRLF":       "\ufeff" + edit("\n", "\r\n"),
		"UTF-16":             "\xff\xfe" + strings.Join(strings.Split(everyField, ""), "\x00") + "\x00",
		"UTF-16, big-endian": "\xfe\xff\x00" + strings.Join(strings.Split(everyField, ""), "\x00"),
		"zero-width spaces":  edit("public", "public\u200b"),
		"no-break spaces":    edit(" ", "\u00a0"),
		"trailing blanks":    edit("\n", " \t\n"),
		"tab on empty lines": edit("\n", "\n\t\n\t# note\n"),
		"document markers":   "---\n" + everyField + "---\n# end\n",
		"spaces in values":   edit("pool: public", `pool: " public "`, "52000-52099", "52000 - 52099", "  public:", `  "public ":`),
		"case of values":     edit("LoadBalancer\n", "loadbalancer\n", "metallb", "MetalLB", "IPv4", "ipv4", "share: pool", "share: Pool", "legacy", "LEGACY"),
		"case of fields":     edit("pools:", "Pools:", "machineSet", "machine_set", "sourceRanges", "source-ranges", "mtu", "MTU", "kubespan", "KubeSpan"),
		"case of hosts":      edit("nodes.example.net", "Nodes.Example.NET.", "2001:db8::1", "2001:DB8:0::1"),
		"single values":      edit("[", "", "]", "", "  - machineSet", "    machineSet"),
		"bare address":       edit("192.0.2.7/32", "192.0.2.7"),
		"en dash":            edit("52000-", "52000\u2013"),
		"quoting":            edit("1320", `"1320"`, `"true"`, "true", `"010"`, "010", "hairpin: true", "hairpin: Yes", "false", `"off"`),
		"anchors":            edit("  nodes:\n", "  nodes:\n    <<: &both {hairpin: true, type: Static}\n", "  public:\n", "  public:\n    <<: [*both]\n", "    hairpin: true\n", ""),
	}
}

func TestParseAsPeopleSaveIt(t *testing.T) {
	clean := mustParse(t, everyField)

	for name, text := range savedForms() {
		t.Run(name, func(t *testing.T) {
			require.NotEqual(t, everyField, text)
			assert.Equal(t, clean, mustParse(t, text))
		})
	}
}

func TestDefaults(t *testing.T) {
	want := config.Config{
		Pools: map[string]config.Pool{"default": {
			Type: resources.PoolLoadBalancer, Ports: config.PortRange{First: 52000, Last: 52999}, Share: resources.ShareNone, TrafficPolicy: resources.TrafficPolicyCluster,
		}},
		KubeSpan: config.KubeSpan{Enable: config.EnableAuto},
		Backend:  config.Backend{Selector: map[string]string{"vm.kubevirt.io/name": "{{ .RequestID }}"}},
	}

	assert.Equal(t, want, config.Default())

	for _, empty := range []string{"", "# nothing\n", "---\n", "{}", "pools:\nexpose: []\nkubespan:\nbackend: {selector: {}}", "pools: {default: }"} {
		assert.Equal(t, want, mustParse(t, empty), empty)
	}
}

func TestHideLocalEndpointsNamesAMode(t *testing.T) {
	for text, want := range map[string]resources.EndpointsMode{
		"{}": "", "{hideLocalEndpoints: true}": resources.EndpointsStable, "{hideLocalEndpoints: false}": resources.EndpointsAll,
	} {
		assert.Equal(t, want, mustParse(t, "kubespan: "+text).KubeSpan.Endpoints, text)
	}
}

func TestWithDefaultsLeavesItsReceiver(t *testing.T) {
	build := func() config.Config {
		return config.Config{Pools: map[string]config.Pool{"only": {}}, Expose: []config.Rule{{MachineSet: "a", APIServer: &config.APIServer{}}}}
	}

	original := build()
	filled := original.WithDefaults()

	assert.Equal(t, build(), original)
	assert.Equal(t, filled, filled.WithDefaults())
	assert.Equal(t, config.Rule{MachineSet: "a", Pool: "only", APIServer: &config.APIServer{Pool: "only", Port: 6443}}, filled.Expose[0])
}

func TestPoolName(t *testing.T) {
	for _, test := range []struct {
		pools       map[string]config.Pool
		named, want string
		exists      bool
	}{
		{map[string]config.Pool{"a": {}}, "", "a", true},
		{map[string]config.Pool{"a": {}}, "default", "default", false},
		{map[string]config.Pool{"a": {}, "default": {}}, "", "default", true},
		{map[string]config.Pool{"a": {}, "b": {}}, "", "default", false},
		{map[string]config.Pool{"a": {}, "b": {}}, "b", "b", true},
	} {
		name, exists := config.Config{Pools: test.pools}.PoolName(test.named)
		assert.Equal(t, test.want, name)
		assert.Equal(t, test.exists, exists)
	}
}

func TestMatches(t *testing.T) {
	for glob, want := range map[string]bool{"prod-workers": true, "*-workers": true, "pro[a-d]-?orkers": true, "prod": false, "Prod-*": false, "[": false} {
		assert.Equal(t, want, config.Rule{MachineSet: glob}.Matches("prod-workers"), glob)
	}
}

func TestLoadReportsEverythingAtOnce(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config.yaml")

	_, err := config.Load(path)
	require.ErrorIs(t, err, os.ErrNotExist)

	require.NoError(t, os.WriteFile(path, []byte(`pools:
  public:
    ports: 52000-52099
    adress: 203.0.113.10
    Ports: 53000
expose:
  - {machineSet: a, ports: 52000-52004}
  - machineSet: b
    ports: 52004-52008
kubespan: {mtu: big}
`), 0o600))

	_, err = config.Load(path)
	require.Error(t, err)
	assert.Equal(t, `FILE:4: pools.public.adress: unknown field; did you mean "address"?
FILE:5: pools.public.ports: is given twice, here and at line 3; keep one
FILE:9: expose[1].ports: 52004-52008 overlaps 52000-52004 of expose[0].ports (line 7); give each set or machine its own ports
FILE:10: kubespan.mtu: "big" is not a whole number from 1 to 65535; write one, or leave the field out`, strings.ReplaceAll(err.Error(), path, "FILE"))
}

func pastTheLimits() map[string]string {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}

	return map[string]string{
		"# " + strings.Repeat("x", 256<<10):                       "limit of 256 KiB",
		"a: " + strings.Repeat("[", 32) + strings.Repeat("]", 32): "limit of 32 levels",
		"a: " + strings.Repeat("[", 20000):                        "limit of 32 levels",
		"a: &a {<<: *a}":                                          "refers to itself",
		bomb:                                                      "limit of 1000 uses of aliases",
		"a: [" + strings.Repeat("x,", 50000) + "]":                "limit of 50000 values",
		"a: &a " + strings.Repeat("x", 200<<10) + "\nb: [*a, *a, *a, *a, *a]": "1024 KiB",
	}
}

func TestLimits(t *testing.T) {
	for text, cause := range pastTheLimits() {
		_, err := config.Parse([]byte(text))
		assert.ErrorContains(t, err, cause)

		_, err = config.ParseProviderData("kubespan: {expose: true}\n" + text)
		assert.ErrorContains(t, err, cause)
	}

	mustParse(t, "expose:\n"+strings.Repeat("- machineSet: a\n", 1024))

	_, err := config.Parse([]byte("expose:\n" + strings.Repeat("- machineSet: a\n", 1025)))
	assert.ErrorContains(t, err, "limit of 256 pools and 1024 rules")

	_, err = config.Parse([]byte("expose:\n" + strings.Repeat("- what: a\n", 500)))
	require.ErrorContains(t, err, "more problems than these 100")
	assert.Equal(t, 100, strings.Count(err.Error(), "\n"))
}

func TestErrorsNeverShowAKey(t *testing.T) {
	const key = "eyJuYW1lIjoiaW5mcmEtcHJvdmlkZXI6a3ViZXZpcnQifQ"

	for _, text := range []string{key, "OMNI_SERVICE_ACCOUNT_KEY=" + key, "key: " + key, key + ": a", "kubespan: {mtu: " + key + "}", "pools: {a: {type: " + key + "}}"} {
		_, err := config.Parse([]byte(text))
		require.Error(t, err)
		assert.NotContains(t, err.Error(), key[8:24])
	}
}

var providerData = map[string]config.ProviderData{
	"":                                    {},
	"cores: [not even YAML":               {},
	"note: no KubeSpan here":              {},
	"network: {kubespan: {expose: true}}": {},
	"kubespan:":                           {},
	"kubespan: {expose: false, pool: a}":  {Expose: new(false), Pool: "a"},
	"kubespan: {pool: a}":                 {Expose: new(true), Pool: "a"},
	`{"cores": 4, "kubespan": {"ports": 52010}}`:                  {Expose: new(true), Ports: config.PortRange{First: 52010, Last: 52010}},
	"\ufeffa: 1\r\na: !x 2\r\nKubeSpan:\r\n  Expose: 'True'\r\n":  {Expose: new(true)},
	"base: &base {kubespan: {ports: 52010 - 52014}}\n<<: *base\n": {Expose: new(true), Ports: config.PortRange{First: 52010, Last: 52014}},
}

func TestParseProviderData(t *testing.T) {
	for text, want := range providerData {
		parsed, err := config.ParseProviderData(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, parsed, text)
	}

	for text, cause := range map[string]string{
		"cores: 4\nkubespan: {expos: true}": `line 2: kubespan.expos: unknown field; did you mean "expose"?`,
		"kubespan: true":                    "write kubespan: {expose: true}",
		"kubespan: {expose: maybe}":         "write true or false",
		"kubespan: {ports: 9-1}":            "runs backwards",
		"kubespan: {}\nKubeSpan: {}":        "line 2: kubespan: is given twice, here and at line 1",
		"kubespan: {expose: true":           "not valid YAML",
		"- kubespan":                        "must be a map",
	} {
		parsed, err := config.ParseProviderData(text)
		assert.ErrorContains(t, err, cause)
		assert.Zero(t, parsed)
	}
}

func assertPrintable(t *testing.T, err error) {
	t.Helper()

	assert.False(t, strings.ContainsFunc(err.Error(), func(r rune) bool { return r < ' ' && r != '\n' }), "%q", err)
}

func FuzzParse(f *testing.F) {
	for _, text := range savedForms() {
		f.Add([]byte(text))
	}

	for _, test := range refused {
		// A large seed would slow every mutation of it.
		if len(test.text) < 4<<10 {
			f.Add([]byte(test.text))
		}
	}

	f.Fuzz(func(t *testing.T, data []byte) {
		parsed, err := config.Parse(data)
		if err != nil {
			assertPrintable(t, err)

			return
		}

		require.NoError(t, parsed.Validate())
		assert.Equal(t, parsed, parsed.WithDefaults())

		for _, rule := range parsed.Expose {
			require.Contains(t, parsed.Pools, rule.Pool)
			assert.True(t, rule.Ports.IsZero() || parsed.Pools[rule.Pool].Ports.Covers(rule.Ports))
		}
	})
}

func FuzzParseProviderData(f *testing.F) {
	for text := range providerData {
		f.Add(text)
	}

	f.Fuzz(func(t *testing.T, data string) {
		parsed, err := config.ParseProviderData(data)
		if err != nil {
			assertPrintable(t, err)

			return
		}

		assert.LessOrEqual(t, parsed.Ports.First, parsed.Ports.Last)
		assert.True(t, parsed.Expose != nil || parsed == config.ProviderData{})
	})
}

func TestReloadRefusesAFileThatSaysNothing(t *testing.T) {
	t.Parallel()

	path := filepath.Join(t.TempDir(), "config.yaml")

	for _, text := range []string{"", " \n", "# The pools of", "---\n", "\ufeff\t# a comment\n"} {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))

		_, err := config.Load(path)
		require.NoError(t, err)

		_, err = config.Reload(path)
		assert.ErrorContains(t, err, path+": is empty", "%q", text)
	}

	require.NoError(t, os.WriteFile(path, []byte("{}"), 0o600))

	cfg, err := config.Reload(path)
	require.NoError(t, err)
	assert.Equal(t, config.Default(), cfg)

	_, err = config.Reload(os.DevNull)
	assert.ErrorContains(t, err, "not a regular file")
}
