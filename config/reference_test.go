// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package config

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/omni-kubespan/omni-kubespan/internal/service/loadbalancer"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// definitions says where in the schema's $defs each struct is described.
var definitions = map[string]reflect.Type{
	"":          reflect.TypeFor[Config](),
	"pool":      reflect.TypeFor[Pool](),
	"rule":      reflect.TypeFor[Rule](),
	"apiServer": reflect.TypeFor[APIServer](),
	"kubespan":  reflect.TypeFor[KubeSpan](),
	"backend":   reflect.TypeFor[Backend](),
}

func readFile(t *testing.T, path string) string {
	t.Helper()

	data, err := os.ReadFile(path)
	require.NoError(t, err)

	return string(data)
}

func checkAgainstSchema(t *testing.T, text string) error {
	t.Helper()

	schema, err := jsonschema.NewCompiler().Compile("schema.json")
	require.NoError(t, err)

	var document any

	require.NoError(t, yaml.Unmarshal([]byte(text), &document))

	return schema.Validate(document)
}

func TestExamples(t *testing.T) {
	paths, err := filepath.Glob("../examples/config/*.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, paths)

	for _, path := range paths {
		loaded, err := Load(path)
		require.NoError(t, err)
		assert.NotEmpty(t, loaded.Expose, path)
		assert.NoError(t, checkAgainstSchema(t, readFile(t, path)), path)
	}
}

type schemaNode struct {
	Properties  map[string]schemaNode `json:"properties"`
	Definitions map[string]schemaNode `json:"$defs"`
	Enum        []string              `json:"enum"`
}

func TestSchemaHasEveryFieldAndValue(t *testing.T) {
	var root schemaNode

	require.NoError(t, json.Unmarshal([]byte(readFile(t, "schema.json")), &root))

	root.Definitions[""] = schemaNode{Properties: root.Properties}

	for definition, structType := range definitions {
		properties, names := root.Definitions[definition].Properties, fieldNames(structType)
		assert.ElementsMatch(t, names, sortedKeys(properties))

		for i, name := range names {
			if values, isEnum := enums[structType.Field(i).Type]; isEnum {
				assert.Equal(t, values, properties[name].Enum)
			}
		}
	}

	assert.Equal(t, loadbalancer.Names(), root.Definitions["pool"].Properties["loadBalancer"].Enum)
	assert.Equal(t, enums[reflect.TypeFor[resources.IPFamily]()], root.Definitions["ipFamily"].Enum)
}

func TestSchemaAgreesWithParser(t *testing.T) {
	hosts := func(n int) string { return "[" + strings.Join(strings.Split("abcdefghijklmnop", "")[:n], ", ") + "]" }

	for template, values := range map[string][]any{
		"kubespan: {mtu: %v}":                    {minMTU - 1, minMTU, maxMTU, maxMTU + 1, "big"},
		"kubespan: {peerInterval: %v}":           {"90s", "1h", "never", "often", 60, "-1m"},
		"kubespan: {%v: true}":                   {"hideLocalEndpoints", "hide", "enable"},
		"pools: {%v: {}}":                        {"a.b", "a b", "-a", strings.Repeat("a", 63), strings.Repeat("a", 64)},
		"pools: {a: {ports: %v}}":                {0, 1, 65535, 65536, "1-9", "1 - 9", "1..9", "[1, 9]"},
		"pools: {a: {address: %v}}":              {"192.0.2.1", `["2001:db8::1"]`, "a.example", "192.0.2.0/24"},
		"pools: {a: {advertise: %v}}":            {"a.example", "a/b", "[a, a]", hosts(maxHosts), hosts(maxHosts + 1)},
		"pools: {a: {sourceRanges: %v}}":         {"192.0.2.1", `["::/0"]`, "all"},
		"pools: {a: {ipFamilies: %v}}":           {"IPv6", "[IPv6, IPv4]", "[IPv4, IPv4]", 4},
		"pools: {a: {labels: %v}}":               {"{a: 1}", "{a: [b]}", "[a]"},
		"pools: {a: {%v: true}}":                 {"hairpin", "allocateNodePorts", "share", "other"},
		"expose: %v":                             {"{machineSet: a}", "[{pool: default}]", "[a]", "[{machineSet: a, other: b}]"},
		"expose: {machineSet: %v}":               {strings.Repeat("a", maxGlobLength), strings.Repeat("a", maxGlobLength+1)},
		"expose: {machineSet: a, apiServer: %v}": {"{}", "{sourceRanges: []}", "{sourceRanges: 0.0.0.0/0}"},
		"expose: {machineSet: a, apiServer: {sourceRanges: 0.0.0.0/0, port: %v}}": {0, 443, 65536},
		"expose: {%v}": {"machine: a", "machine: a, machineSet: b", "machine: 'a*'", "machine: a, expose: false", "machine: a, running: always"},
		"expose: {machine: a, running: follow, pause: %v}":               {6, "6m", "1h30m", "200ms", "0.5h", "-1m", "1d"},
		"pools: {a: {machineSets: %v}}":                                  {"a", "[]", "[a, a]", "['a*', b]"},
		"pools: {a: {addressRanges: %v}}":                                {"192.0.2.1", "[]", "all"},
		"pools: {a: {loadBalancer: metallb, share: pool, shareKey: %v}}": {"a.b", "a b", strings.Repeat("a", 253), strings.Repeat("a", 254)},
		"backend: {addresses: %v}":                                       {"a", `""`, hosts(maxHosts), hosts(maxHosts + 1)},
	} {
		for _, value := range values {
			text := fmt.Sprintf(template, value)
			_, parseErr := Parse([]byte(text))
			schemaErr := checkAgainstSchema(t, text)

			assert.Equal(t, parseErr == nil, schemaErr == nil, "%s\nparser: %v\nschema: %v", text, parseErr, schemaErr)
		}
	}
}

func TestDocsSamplesParse(t *testing.T) {
	samples := regexp.MustCompile("(?s)```yaml( provider-data)?\n(.*?)```").FindAllStringSubmatch(readFile(t, "../docs/configuration.md"), -1)
	require.NotEmpty(t, samples)

	for _, sample := range samples {
		_, err := Parse([]byte(sample[2]))
		if sample[1] != "" {
			_, err = ParseProviderData(sample[2])
		}

		assert.NoError(t, err)
	}
}
