// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kube

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/siderolabs/gen/ensure"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
)

// mergePatch cannot fail, as Kubernetes's types always encode.
func mergePatch[T Object](current, desired T) []byte {
	// Without its version in the original, the patch carries it, which makes it a precondition.
	original := current.DeepCopyObject().(T) //nolint:errcheck,forcetypeassert // a copy has the same type
	original.SetResourceVersion("")

	return ensure.Value(jsonpatch.CreateMergePatch(ensure.Value(json.Marshal(original)), ensure.Value(json.Marshal(desired))))
}

// ChangedFields returns the sorted paths of the fields in which two objects differ, such as spec.selector.app. A list is one field.
func ChangedFields[T Object](from, to T) []string {
	var difference map[string]any

	ensure.NoError(json.Unmarshal(mergePatch(from, to), &difference))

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
