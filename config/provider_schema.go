// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package config

// ProviderDataSchema is the JSON Schema of provider data's `kubespan` property. In a provider's own schema, it adds the fields to Omni's machine class form.
//
// The form shows a number box for any field that may be a number. So Pool and Ports show it a "type" beside a "$ref", which draft 7 has validators ignore.
const ProviderDataSchema = `{
  "$schema": "http://json-schema.org/draft-07/schema#",
  "$id": "urn:omni-kubespan:provider-data",
  "title": "KubeSpan",
  "not": {"type": ["string", "number", "boolean", "array"]},
  "propertyNames": {"pattern": "^(?i:expose|pool|ports)$"},
  "properties": {
    "expose": {
      "title": "Expose",
      "description": "Give each machine a KubeSpan endpoint. Setting Pool or Ports implies it.",
      "type": ["boolean", "string", "null"],
      "pattern": "^(?i:true|yes|on|false|no|off)$"
    },
    "pool": {
      "title": "Pool",
      "description": "A pool of omni-kubespan's config file. The default is that of the set's rule.",
      "allOf": [{"type": "string", "$ref": "#/definitions/pool"}]
    },
    "ports": {
      "title": "Ports",
      "description": "The pool's ports that these machines take, as in 52000 or 52000-52009.",
      "allOf": [{"type": "string", "$ref": "#/definitions/ports"}]
    }
  },
  "definitions": {
    "pool": {"not": {"type": ["object", "array"]}},
    "ports": {
      "type": ["string", "integer", "null"],
      "minimum": 1,
      "maximum": 65535,
      "pattern": "^ *(0*[1-9][0-9]{0,4}( *[-\u2010-\u2014\u2212] *0*[1-9][0-9]{0,4})? *)?$"
    }
  }
}`
