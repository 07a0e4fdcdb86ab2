// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package output

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/term"
)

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
