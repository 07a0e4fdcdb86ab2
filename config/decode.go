// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const quoteTemplate = `YAML reads {{ as the start of a map; put the template in quotes, as in "{{ .RequestID }}"`

// decoder fills the configuration's types from YAML by their struct tags. Unlike the YAML library's own, it goes on after an
// error, remembers each field's line, and forgives letter case, stray spaces and a single value in place of a list.
type decoder struct {
	report

	// fromForm takes empty ports for none, as Omni's form stores a field that was cleared as "".
	fromForm bool
}

func newDecoder(file string) *decoder {
	return &decoder{report: report{file: file, lines: map[field]int{}, unreadable: map[field]bool{}}}
}

func (d *decoder) refuse(node *yaml.Node, at field, message string) {
	d.unreadable[at] = true
	d.addAt(node.Line, at, message)
}

func (d *decoder) decode(node *yaml.Node, at field, target reflect.Value) {
	node = resolve(node)

	switch {
	// An empty `apiServer:` asks for one, and is then told what it lacks.
	case isNull(node) && target.Type() != reflect.TypeFor[*APIServer]():
	case d.fromForm && target.Type() == reflect.TypeFor[PortRange]() && node.Kind == yaml.ScalarNode && strings.TrimSpace(node.Value) == "":
	case target.Kind() == reflect.Pointer:
		target.Set(reflect.New(target.Type().Elem()))
		d.decode(node, at, target.Elem())
	case parsers[target.Type()] != nil:
		d.decodeScalar(node, at, target, parsers[target.Type()])
	case target.Kind() == reflect.String:
		d.decodeScalar(node, at, target, func(text string) (any, error) { return spelledAs(text, enums[target.Type()]), nil })
	case target.Kind() == reflect.Slice:
		d.decodeList(node, at, target)
	case target.Kind() == reflect.Map:
		d.decodeMap(node, at, target)
	default:
		d.decodeStruct(node, at, target)
	}
}

func (d *decoder) decodeScalar(node *yaml.Node, at field, target reflect.Value, parseScalar parser) {
	switch {
	case node.Kind == yaml.MappingNode && len(node.Content) > 0 && node.Content[0].Kind == yaml.MappingNode:
		d.refuse(node, at, quoteTemplate)
	case node.Kind != yaml.ScalarNode && target.Type() == reflect.TypeFor[PortRange]():
		d.refuse(node, at, "must be one port or one range, not a list or a map; write it as in 52000-52999")
	case node.Kind != yaml.ScalarNode:
		d.refuse(node, at, "must be a single value, not a list or a map; if the brackets or colons belong to it, put it in quotes")
	case !strings.HasPrefix(node.ShortTag(), "!!"):
		d.refuse(node, at, "YAML reads a leading ! as a tag, and drops it; put the value in quotes")
	default:
		value, err := parseScalar(strings.TrimSpace(node.Value))
		if err != nil {
			d.refuse(node, at, err.Error())

			return
		}

		target.Set(reflect.ValueOf(value).Convert(target.Type()))
	}
}

func (d *decoder) decodeList(node *yaml.Node, at field, target reflect.Value) {
	items := node.Content
	if node.Kind != yaml.SequenceNode {
		items = []*yaml.Node{node}
	}

	for i, item := range items {
		d.lines[at.index(i)] = item.Line
		target.Set(reflect.Append(target, reflect.Zero(target.Type().Elem())))

		if isNull(resolve(item)) {
			d.refuse(item, at.index(i), "is empty; fill it in or remove it")
		}

		d.decode(item, at.index(i), target.Index(i))
	}
}

func (d *decoder) decodeMap(node *yaml.Node, at field, target reflect.Value) {
	for _, entry := range d.entries(node, at, func(name string) (string, bool) { return name, true }) {
		if target.IsNil() {
			target.Set(reflect.MakeMap(target.Type()))
		}

		value := reflect.New(target.Type().Elem()).Elem()
		d.lines[at.key(entry.name)] = entry.line
		d.decode(entry.value, at.key(entry.name), value)
		target.SetMapIndex(reflect.ValueOf(entry.name), value)
	}
}

func (d *decoder) decodeStruct(node *yaml.Node, at field, target reflect.Value) {
	names := fieldNames(target.Type())
	canonical := func(name string) (string, bool) { return spelledAs(name, names), true }

	if node.Kind != yaml.MappingNode {
		d.refuse(node, at, "must have fields, each written as `name: value` with a space after the colon; they are: "+strings.Join(names, ", "))

		return
	}

	for _, entry := range d.entries(node, at, canonical) {
		if i := slices.Index(names, entry.name); i >= 0 {
			d.lines[at.key(entry.name)] = entry.line
			d.decode(entry.value, at.key(entry.name), target.Field(i))
		} else if !d.isFull() {
			d.addAt(entry.line, at.key(entry.name), "unknown field; "+cureUnknown(entry.name, names))
		}
	}
}

// cureUnknown tells a field that is indented wrongly from one that is misspelled.
func cureUnknown(name string, known []string) string {
	for _, home := range []struct {
		structType reflect.Type
		place      string
	}{
		{reflect.TypeFor[Config](), "at the top level"},
		{reflect.TypeFor[Pool](), "under a pool's name in pools"},
		{reflect.TypeFor[KubeSpan](), "under kubespan"},
		{reflect.TypeFor[Backend](), "under backend"},
	} {
		// A near miss among the known fields, such as address for addresses, is the likelier mistake.
		if names := fieldNames(home.structType); slices.Contains(names, spelledAs(name, names)) && nearest(name, known) == "" {
			return "it belongs " + home.place + " of the config file"
		}
	}

	return suggest(name, known)
}

type entry struct {
	value *yaml.Node
	name  string
	line  int
}

// entries returns the keys of a map that are wanted, under their canonical names, with `<<` merged in. It reports duplicates.
func (d *decoder) entries(node *yaml.Node, at field, canonical func(string) (name string, wanted bool)) []entry {
	if node = resolve(node); node.Kind != yaml.MappingNode {
		d.refuse(node, at, "must be a map; write each entry as `name: value`, with a space after the colon and no dash before it")

		return nil
	}

	var own, merged []entry

	lines := map[string]int{}

	for pair := range slices.Chunk(node.Content, 2) {
		key, value := resolve(pair[0]), resolve(pair[1])
		name, wanted := canonical(strings.TrimSpace(key.Value))
		first, repeated := lines[name]

		switch {
		case key.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			for _, source := range value.Content {
				merged = append(merged, d.entries(source, at, canonical)...)
			}
		case key.ShortTag() == "!!merge":
			merged = append(merged, d.entries(value, at, canonical)...)
		case !wanted:
		case key.Kind != yaml.ScalarNode:
			d.refuse(key, at, "has a list or a map as a key; if this is a template, put it in quotes")
		case repeated:
			d.addAt(pair[0].Line, at.key(name), fmt.Sprintf("is given twice, here and at line %d; keep one", first))
		default:
			lines[name] = pair[0].Line
			own = append(own, entry{name: name, value: value, line: pair[0].Line})
		}
	}

	for _, inherited := range merged {
		if _, overridden := lines[inherited.name]; !overridden {
			lines[inherited.name] = inherited.line
			own = append(own, inherited)
		}
	}

	return own
}

// fieldNames returns the YAML names of a struct's fields, in their order.
func fieldNames(structType reflect.Type) []string {
	names := make([]string, structType.NumField())
	for i := range names {
		names[i], _, _ = strings.Cut(structType.Field(i).Tag.Get("yaml"), ",")
	}

	return names
}

// spelledAs returns the known word that differs from the text only in letter case and separators, else the text.
func spelledAs(text string, known []string) string {
	folded := fold(text)

	for _, word := range known {
		if fold(word) == folded {
			return word
		}
	}

	return text
}
