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

	"github.com/siderolabs/gen/ensure"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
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

		ensure.NoError(errors.Join(encoder.Encode(document), encoder.Close()))
	}

	return buf.Bytes()
}

// sameMeaning ignores layout, so that a new YAML library does not rewrite every machine's config.
func sameMeaning(a, b []byte) bool {
	if bytes.Equal(a, b) {
		return true
	}

	first, firstErr := decodeAll[any](a)
	second, secondErr := decodeAll[any](b)

	return firstErr == nil && secondErr == nil && reflect.DeepEqual(first, second)
}

// decodeAll returns the documents that come before the first error.
func decodeAll[T any](data []byte) ([]T, error) {
	var documents []T

	decoder := yaml.NewDecoder(bytes.NewReader(data))

	for {
		var document T

		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return documents, nil
		case err != nil:
			return documents, err
		}

		documents = append(documents, document)
	}
}

// checked returns a patch that Omni would take from a user.
func checked(data []byte) ([]byte, error) {
	if err := omni.ValidateConfigPatch(data); err != nil {
		return nil, fmt.Errorf("the patch fails Omni's validation: %w", err)
	}

	return data, nil
}
