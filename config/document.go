// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package config

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The limits on a config file and on provider data.
const (
	maxSize    = 256 << 10
	maxDepth   = 32
	maxAliases = 1000
	// maxValues and maxExpandedSize count an aliased value each time it is used.
	maxValues       = 50000
	maxExpandedSize = 4 * maxSize
)

var (
	syntaxError  = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)$`)
	bareGlob     = regexp.MustCompile(`(?i)^[^#]*machine.?set\s*:\s+[*\[?]`)
	tabIndent    = regexp.MustCompile(`^[ -]*\t\s*[^\s#]`)
	bareTemplate = regexp.MustCompile(`^[^#"']*[:-]\s+\{\{`)
	blankLine    = regexp.MustCompile(`(?m)^[ \t]+(#.*)?$`)
	control      = regexp.MustCompile(`[\x00-\x08\x0b-\x1f\x7f-\x84\x86-\x9f]`)

	// invisible evens out what no editor shows. Text copied from a web page has no-break and zero-width spaces.
	invisible = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n", "\ufeff", "", "\u200b", "", "\u00a0", " ")
)

// document returns the root of the one YAML document in the data. It is nil if there is none, or after a problem was reported.
func (d *decoder) document(data []byte) *yaml.Node {
	if len(data) > maxSize {
		d.addAt(0, "", fmt.Sprintf("larger than the limit of %d KiB; check that it is the right file, or shorten it", maxSize>>10))

		return nil
	}

	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		d.addAt(0, "", err.Error())

		return nil
	}

	text := invisible.Replace(string(data))

	roots, err := parseYAML(text)
	if err != nil && strings.Contains(text, "\t") {
		// YAML forbids a tab even before a comment or on an empty line.
		text = blankLine.ReplaceAllStringFunc(text, func(line string) string { return strings.ReplaceAll(line, "\t", " ") })
		roots, err = parseYAML(text)
	}

	switch {
	case err != nil:
		line, message := explainSyntax(text, err)
		d.addAt(line, "", message)
	case len(roots) > 1:
		d.addAt(roots[1].Line, "", fmt.Sprintf("a second YAML document, after the one at line %d; remove the --- between them", roots[0].Line))
	case len(roots) == 1:
		if line, err := new(budget).spend(roots[0], 1); err != nil {
			d.addAt(line, "", err.Error())

			return nil
		}

		return roots[0]
	}

	return nil
}

// parseYAML returns the first two documents that are not empty. Aliases are not expanded.
func parseYAML(text string) ([]*yaml.Node, error) {
	var roots []*yaml.Node

	for parser := yaml.NewDecoder(strings.NewReader(text)); len(roots) < 2; {
		var document yaml.Node

		if err := parser.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}

		if len(document.Content) > 0 && !isNull(document.Content[0]) {
			roots = append(roots, document.Content[0])
		}
	}

	return roots, nil
}

// explainSyntax looks for the usual slips, for which the parser gives a puzzling message and often the wrong line.
func explainSyntax(text string, err error) (int, string) {
	for i, line := range strings.Split(text, "\n") {
		switch {
		case !utf8.ValidString(line):
			return i + 1, "is not UTF-8; save the file as UTF-8"
		case control.MatchString(line):
			return i + 1, fmt.Sprintf("holds a control character, %+q; remove it, or if this is UTF-16 with no byte order mark, save it as UTF-8",
				control.FindString(line))
		case strings.HasPrefix(strings.TrimSpace(line), "```"):
			return i + 1, "this is the fence of a Markdown code block; remove it, and the one at the other end"
		case strings.HasPrefix(strings.TrimSpace(line), "//"):
			return i + 1, "YAML has no // comments; start it with #"
		case tabIndent.MatchString(line):
			return i + 1, "YAML does not allow a tab in indentation; use spaces"
		case bareGlob.MatchString(line):
			return i + 1, `YAML gives the first character of this glob another meaning; put it in quotes, as in "*-control-planes"`
		case bareTemplate.MatchString(line):
			return i + 1, quoteTemplate
		}
	}

	line, cause := 0, err.Error()

	if match := syntaxError.FindStringSubmatch(cause); match != nil {
		cause = match[2]
		line, _ = strconv.Atoi(match[1]) //nolint:errcheck // 0 where it names none
	}

	switch {
	case strings.Contains(cause, "exceeded max depth"):
		return line, errTooDeep.Error()
	case strings.Contains(cause, "unknown anchor"):
		return line, "a value starts with *, which makes it an alias, but no anchor has its name; define the anchor before it, or put the value in quotes"
	default:
		// The parser leaves out the number of the first line.
		return max(line, 1), "not valid YAML: " + cause + "; check the indentation, colons and quotes from here on"
	}
}

var errTooDeep = fmt.Errorf("nested deeper than the limit of %d levels, or an alias refers to itself; flatten it", maxDepth)

// budget measures a document as it is with its aliases expanded, and stops at the first limit.
type budget struct {
	values, aliases, bytes int
}

func (b *budget) spend(node *yaml.Node, depth int) (line int, err error) {
	b.values++
	b.bytes += len(node.Value)

	switch {
	case depth > maxDepth:
		return node.Line, errTooDeep
	case b.values > maxValues || b.bytes > maxExpandedSize:
		return node.Line, fmt.Errorf("more than the limit of %d values or %d KiB, with aliases expanded; shorten it", maxValues, maxExpandedSize>>10)
	case node.Kind == yaml.AliasNode:
		if b.aliases++; b.aliases > maxAliases {
			return node.Line, fmt.Errorf("more than the limit of %d uses of aliases; write the values out", maxAliases)
		}

		return b.spend(node.Alias, depth)
	}

	for _, child := range node.Content {
		if line, err = b.spend(child, depth+1); err != nil {
			return line, err
		}
	}

	return 0, nil
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}

	return node
}

func isNull(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null"
}
