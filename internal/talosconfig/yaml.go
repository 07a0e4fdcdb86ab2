// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package talosconfig

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"

	"go.yaml.in/yaml/v4"
)

// encode writes documents of ours, which hold nothing that can fail to encode.
func encode(documents ...any) []byte {
	var buf bytes.Buffer

	for i, document := range documents {
		if i > 0 {
			buf.WriteString("---\n")
		}

		encoder := yaml.NewEncoder(&buf)
		encoder.SetIndent(2)

		if err := errors.Join(encoder.Encode(document), encoder.Close()); err != nil {
			panic(fmt.Errorf("failed to encode a patch: %w", err))
		}
	}

	return buf.Bytes()
}

// sameMeaning ignores layout, so that a new YAML library does not rewrite every machine's config.
func sameMeaning(a, b []byte) bool {
	if bytes.Equal(a, b) {
		return true
	}

	first, firstErr := values(a)
	second, secondErr := values(b)

	return firstErr == nil && secondErr == nil && reflect.DeepEqual(first, second)
}

func values(data []byte) ([]any, error) {
	var documents []any

	decoder := yaml.NewDecoder(bytes.NewReader(data))

	for {
		var document any

		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return documents, nil
		case err != nil:
			return nil, err
		}

		documents = append(documents, document)
	}
}
