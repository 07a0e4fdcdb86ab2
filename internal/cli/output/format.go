// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package output holds what the commands' printing has in common.
package output

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"sigs.k8s.io/yaml"
)

// Format is a form of output.
type Format string

// The formats.
const (
	FormatTable Format = "table"
	FormatJSON  Format = "json"
	FormatYAML  Format = "yaml"
)

// ParseFormat finds a format by its name.
func ParseFormat(text string) (Format, error) {
	switch format := Format(strings.ToLower(strings.TrimSpace(text))); format {
	case FormatTable, FormatJSON, FormatYAML:
		return format, nil
	default:
		return "", fmt.Errorf("--output: %q is no output format: use table, json or yaml", text)
	}
}

// Encode writes a value as JSON, or else as YAML. In a stream, each takes one line of JSON or one YAML document.
func (f Format) Encode(out io.Writer, value any, stream bool) error {
	if f == FormatJSON {
		encoder := json.NewEncoder(out)
		encoder.SetEscapeHTML(false)

		if !stream {
			encoder.SetIndent("", "  ")
		}

		return encoder.Encode(value)
	}

	if stream {
		Line(out, "---")
	}

	data, err := yaml.Marshal(value)
	if err == nil {
		_, err = out.Write(data)
	}

	return err
}
