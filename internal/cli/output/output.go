// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package output holds what the commands' printing has in common.
package output

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"github.com/siderolabs/gen/xslices"
	"golang.org/x/term"
	"sigs.k8s.io/yaml"

	"github.com/omni-kubespan/omni-kubespan/internal/step"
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

// Printable makes text from outside one line that cannot drive a terminal, nor reorder what it shows.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case !unicode.IsPrint(r):
			return -1
		default:
			return r
		}
	}, text)
}

// Line writes one printable line. It reports no error: a closed terminal must not stop a command half-way.
func Line(out io.Writer, format string, args ...any) {
	fmt.Fprintln(out, Printable(fmt.Sprintf(format, args...)))
}

// Indent writes each line of a text, such as a patch, after that many spaces.
func Indent(out io.Writer, spaces int, text string) {
	for line := range strings.Lines(text) {
		Line(out, "%*s%s", spaces, "", strings.TrimSuffix(line, "\n"))
	}
}

// Join lists addresses. An IPv6 zone is free text.
func Join[T fmt.Stringer](values []T) string {
	return Printable(strings.Join(xslices.Map(values, T.String), ","))
}

// Some names the first few.
func Some(names []string) string {
	return step.Some(names)
}

const eraseLine = "\r\x1b[K"

// terminal returns the descriptor of a terminal that knows colours and can redraw a line.
func terminal(out io.Writer) (fd int, ok bool) {
	file, ok := out.(*os.File)
	if !ok {
		return 0, false
	}

	return int(file.Fd()), term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

// TakesColour reports whether text that goes there may be coloured.
func TakesColour(out io.Writer) bool {
	_, ok := terminal(out)

	return ok && os.Getenv("NO_COLOR") == ""
}

// Progress is one line that a terminal redraws. Anything else gets a line for each change.
type Progress struct {
	Out  io.Writer
	text string
}

// Show replaces the line.
func (p *Progress) Show(format string, args ...any) {
	text := Printable(fmt.Sprintf(format, args...))
	if text == p.text {
		return
	}

	p.text = text

	fd, ok := terminal(p.Out)
	if !ok {
		fmt.Fprintln(p.Out, text)

		return
	}

	// A line that has wrapped cannot be redrawn.
	if width, _, err := term.GetSize(fd); err == nil && width > 1 {
		text = fmt.Sprintf("%.*s", width-1, text)
	}

	fmt.Fprint(p.Out, eraseLine+text)
}

// Clear takes the line off a terminal, to make room for other output.
func (p *Progress) Clear() {
	if _, ok := terminal(p.Out); ok && p.text != "" {
		fmt.Fprint(p.Out, eraseLine)

		p.text = ""
	}
}
