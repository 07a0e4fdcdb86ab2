// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kube

import (
	"encoding/json"
	"maps"
	"slices"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
)

func mergePatch[T Object](current, desired T) ([]byte, error) {
	// Without its version in the original, the patch carries it, which makes it a precondition.
	original := current.DeepCopyObject().(T) //nolint:errcheck,forcetypeassert // a copy has the same type
	original.SetResourceVersion("")

	from, err := json.Marshal(original)
	if err != nil {
		return nil, err
	}

	to, err := json.Marshal(desired)
	if err != nil {
		return nil, err
	}

	return jsonpatch.CreateMergePatch(from, to)
}

// ChangedFields returns the sorted paths of the fields in which two objects differ, such as spec.selector.app. A list is one field.
func ChangedFields[T Object](from, to T) []string {
	var difference map[string]any

	if patch, err := mergePatch(from, to); err != nil || json.Unmarshal(patch, &difference) != nil {
		return nil // Kubernetes's types always encode
	}

	return slices.DeleteFunc(paths("", difference), func(path string) bool { return path == "metadata.resourceVersion" })
}

func paths(prefix string, fields map[string]any) []string {
	var found []string

	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if nested, ok := fields[name].(map[string]any); ok {
			found = append(found, paths(prefix+name+".", nested)...)
		} else {
			found = append(found, prefix+name)
		}
	}

	return found
}
