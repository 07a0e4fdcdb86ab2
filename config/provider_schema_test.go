// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package config

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

func TestProviderDataSchemaHasTheParsersFields(t *testing.T) {
	var schema struct {
		Properties map[string]struct{ Title string }
	}

	require.NoError(t, json.Unmarshal([]byte(ProviderDataSchema), &schema))
	assert.ElementsMatch(t, fieldNames(reflect.TypeFor[ProviderData]()), sortedKeys(schema.Properties))

	for name, property := range schema.Properties {
		assert.Equal(t, strings.ToUpper(name[:1])+name[1:], property.Title)
	}
}

// Omni validates with this library, too.
func TestProviderDataSchemaAgreesWithTheParser(t *testing.T) {
	for _, draft := range []string{"", `"$schema": "http://json-schema.org/draft-07/schema#",`, `"$schema": "https://json-schema.org/draft/2020-12/schema",`} {
		own, err := jsonschema.UnmarshalJSON(strings.NewReader(`{` + draft + `"type": "object", "properties": {"kubespan": ` + ProviderDataSchema + `}}`))
		require.NoError(t, err)

		compiler := jsonschema.NewCompiler()
		require.NoError(t, compiler.AddResource("provider.json", own))

		schema, err := compiler.Compile("provider.json")
		require.NoError(t, err)

		for valid, values := range map[bool][]string{
			true: {
				"", "{}", "{expose: true}", "{expose: false}", "{expose: yes}", "{expose: 'Off'}", "{Expose: true}", "{expose: , pool: , ports: }",
				"{pool: public}", "{pool: 1}", "{pool: '', ports: ''}", "{ports: 52000}", "{ports: '52000'}", "{ports: 1-65535}", "{ports: 52000 \u2013 52009}",
			},
			false: {
				"true", "public", "[expose]", "{prots: 52000}", "{expose: maybe}", "{expose: 1}", "{pool: [a]}",
				"{ports: 0}", "{ports: '0'}", "{ports: 65536}", "{ports: 1.5}", "{ports: true}", "{ports: 52000-}", "{ports: [52000]}", "{ports: '52000,52001'}",
			},
		} {
			for _, value := range values {
				var document any

				text := "cores: 4\nkubespan: " + value
				require.NoError(t, yaml.Unmarshal([]byte(text), &document))

				_, err = ParseProviderData(text)
				assert.Equal(t, valid, err == nil, "the parser on %s: %v", value, err)

				err = schema.Validate(document)
				assert.Equal(t, valid, err == nil, "the schema on %s: %v", value, err)
			}
		}
	}
}
