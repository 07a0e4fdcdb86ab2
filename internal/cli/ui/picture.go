// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package ui

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
)

// The picture has the exposed machines on the left and the others on the right. Its template knows the size of a box too.
const (
	boxesASide = 6
	boxWidth   = 260
	boxHeight  = 48
	rowHeight  = 64
	headHeight = 20
	leftX      = 90
	rightX     = 610
	nameLength = 32
)

type picture struct {
	Boxes  []box
	Lines  []line
	Height int
}

type box struct {
	cell

	Label, Note, State string
	X, Y               int
}

type line struct {
	Path         path
	Shape, Title string
}

// draw keeps any cluster readable: where a side has too many machines, the worst get a box each, and the rest share the last.
func draw(nodes []*node, tunnels []tunnel) picture {
	var (
		p     picture
		boxOf = map[*node]int{}
		left  = xslices.Filter(nodes, func(n *node) bool { return n.exposed != nil })
		right = xslices.Filter(nodes, func(n *node) bool { return n.exposed == nil })
	)

	height := min(max(len(left), len(right)), boxesASide) * rowHeight
	p.Height = headHeight + height

	for i, side := range [][]*node{left, right} {
		if len(side) > boxesASide {
			slices.SortStableFunc(side, func(a, b *node) int { return cmp.Or(cmp.Compare(b.down, a.down), byState(a.state(), b.state())) })
		}

		rows := min(len(side), boxesASide)

		for row := range rows {
			group := side[row : row+1]
			if row == rows-1 {
				group = side[row:]
			}

			for _, n := range group {
				boxOf[n] = len(p.Boxes)
			}

			b := boxFor(group)
			b.X, b.Y = []int{leftX, rightX}[i], headHeight+(height-rows*rowHeight+rowHeight-boxHeight)/2+row*rowHeight
			p.Boxes = append(p.Boxes, b)
		}
	}

	// The worst come first, and stand for all between their two boxes.
	lines := map[[2]int]line{}

	for _, t := range tunnels {
		ends := [2]int{min(boxOf[t.from], boxOf[t.to]), max(boxOf[t.from], boxOf[t.to])}

		if _, drawn := lines[ends]; !drawn && ends[0] != ends[1] {
			title := fmt.Sprintf("%s to %s: %s, at %s", t.from.name, t.to.name, t.State, cmp.Or(t.row()[3].Text, "no endpoint"))
			lines[ends] = line{t.path, curve(p.Boxes[ends[0]], p.Boxes[ends[1]]), title}
		}
	}

	p.Lines = slices.SortedFunc(maps.Values(lines), func(a, b line) int { return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Shape, b.Shape)) })

	return p
}

// state tells the machine that is cut off from the many that have lost it.
func (n *node) state() string {
	switch {
	case n.down > 0 && n.peers.Up == 0:
		return "broken"
	case n.down > 0:
		return "warning"
	case n.peers.Total == 0:
		return "unknown"
	case n.peers.Total < n.others:
		return "warning"
	default:
		return "ready"
	}
}

func boxFor(group []*node) box {
	n := group[0]
	b := box{cell: cell{n.name, n.page}, Label: n.name, State: n.state(), Note: fmt.Sprintf("%d/%d up", n.peers.Up, n.peers.Total)}

	if name := []rune(n.name); len(name) > nameLength {
		b.Label = "…" + string(name[len(name)-nameLength+1:]) // names differ in their ends
	}

	switch {
	case len(group) > 1:
		troubled := xslices.Filter(group, func(n *node) bool { return n.down > 0 })

		return box{Label: fmt.Sprintf("%d more machines", len(group)), State: b.State, Note: fmt.Sprintf("%d with a tunnel that is not up", len(troubled))}
	case n.err != nil || n.peers.AskedAt.IsZero():
		b.Note = "no answer"
	case n.peers.Total < n.others:
		b.Note = fmt.Sprintf("%d/%d up", n.peers.Up, n.others)
	}

	if n.exposed != nil && len(n.exposed.Endpoints) > 0 {
		b.Note += " · " + output.Join(n.exposed.Endpoints[:1])
	}

	return b
}

// curve runs across the middle, or around the outside where both boxes are on one side.
func curve(a, b box) string {
	fromY, toY := a.Y+boxHeight/2, b.Y+boxHeight/2
	bulge := 12 + (toY-fromY)*3/10
	fromX, viaX, toX := leftX+boxWidth, (leftX+boxWidth+rightX)/2, rightX

	switch {
	case b.X == leftX:
		fromX, viaX, toX = leftX, leftX-bulge, leftX
	case a.X == rightX:
		fromX, viaX, toX = rightX+boxWidth, rightX+boxWidth+bulge, rightX+boxWidth
	}

	return fmt.Sprintf("M%d %dC%d %d %d %d %d %d", fromX, fromY, viaX, fromY, viaX, toY, toX, toY)
}
