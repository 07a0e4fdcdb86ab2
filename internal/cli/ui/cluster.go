// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package ui

import (
	"cmp"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/siderolabs/gen/xslices"
	"google.golang.org/grpc/status"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	judge "github.com/omni-kubespan/omni-kubespan/internal/tunnel"
)

// path is how a tunnel runs, if it does. Of a pair's two directions, the picture shows the later one here.
type path int

const (
	pathOther path = iota
	pathInside
	pathOutside
	pathRetired
	pathUnknown
	pathDown
)

func (p path) String() string {
	return [...]string{"other", "inside", "outside", "retired", "unknown", "down"}[p]
}

// node is a machine of the cluster, or a peer that is none.
type node struct {
	name, page string
	// exposed is nil unless the machine has an exposure.
	exposed *report.Machine
	// peers are its own view, unless err says why it has none.
	peers report.Peers
	err   error
	// down counts its tunnels that are not up, as seen from either end.
	down int
	// others is how many peers it should have.
	others int
}

// tunnel is one end's view.
type tunnel struct {
	from, to *node
	report.Peer
	path path
}

type clusterPage struct {
	Picture  picture
	Tunnels  table
	Findings findings
	// Oldest is the time of the oldest answer. Waiting and Silent name those who have given none: not yet, and by an error such as Cause.
	Oldest                 time.Time
	Size                   int
	Waiting, Silent, Cause string
}

func clusterOf(v *view, query url.Values) any {
	id, clusters := query.Get("id"), v.clusters()
	machines := xslices.Filter(v.Machines, func(m report.Machine) bool { return clusters[m.MachineSet] == id })
	members := xslices.Filter(slices.Collect(maps.Values(v.Details.Members)), func(member *snapshot.Member) bool { return member.Cluster() == id })

	if id == "" || len(machines)+len(members) == 0 {
		return nil
	}

	var waiting, silent []string

	c, nodes := clusterPage{Findings: v.findingsOf(machines), Size: len(members)}, nodesOf(v.Details, members, machines)

	for _, n := range nodes {
		switch {
		case n.err != nil:
			silent, c.Cause = append(silent, n.name), output.Printable(status.Convert(n.err).Message())
		case n.peers.AskedAt.IsZero():
			waiting = append(waiting, n.name)
		case c.Oldest.IsZero() || n.peers.AskedAt.Before(c.Oldest):
			c.Oldest = n.peers.AskedAt
		}
	}

	nodes, tunnels := connect(nodes)
	c.Picture, c.Waiting, c.Silent = draw(nodes, tunnels), output.Some(waiting), output.Some(silent)
	c.Tunnels = newTable(query, pageSize, []string{"From", "To", "State*", "Endpoint", "Through*", "Handshake"}, xslices.Map(tunnels, tunnel.row))

	return c
}

// nodesOf has every member asked. Only the end that dials knows which of the other's endpoints it uses.
func nodesOf(details *report.Details, members []*snapshot.Member, machines []report.Machine) []*node {
	exposed := map[string]*report.Machine{}

	for i, m := range machines {
		if m.State != report.StateUnexposed {
			exposed[m.UUID] = &machines[i]
		}
	}

	nodes := xslices.Map(members, func(member *snapshot.Member) *node {
		n := &node{name: output.Printable(member.Name()), exposed: exposed[member.Status.Metadata().ID()]}
		n.peers, n.err = details.PeersOf(member, len(members))

		if n.exposed != nil {
			n.page = link("machine", "id", n.exposed.ID)
		}

		return n
	})

	slices.SortFunc(nodes, func(a, b *node) int { return cmp.Compare(a.name, b.name) })

	return nodes
}

// connect returns all ends, and the tunnels with the worst first.
func connect(members []*node) (nodes []*node, tunnels []tunnel) {
	byName, byShort := map[string]*node{}, map[string]*node{}

	for _, n := range members {
		byName[n.name], byShort[judge.ShortName(n.name)] = n, n
		n.others = len(members) - 1
	}

	nodes = members

	for _, from := range members {
		for _, peer := range from.peers.All {
			if byName[peer.Name] == nil {
				if byName[peer.Name] = byShort[judge.ShortName(peer.Name)]; byName[peer.Name] == nil {
					byName[peer.Name] = &node{name: peer.Name}
					nodes = append(nodes, byName[peer.Name])
				}
			}

			t := tunnel{from: from, to: byName[peer.Name], Peer: peer}

			switch t.path = t.to.pathOf(peer.Endpoint); peer.State {
			case "down":
				t.path = pathDown
			case "unknown":
				t.path = pathUnknown
			}

			if t.path >= pathUnknown {
				t.from.down++
				t.to.down++
			}

			tunnels = append(tunnels, t)
		}
	}

	slices.SortFunc(tunnels, func(a, b tunnel) int {
		return cmp.Or(cmp.Compare(b.path, a.path), cmp.Compare(a.from.name, b.from.name), cmp.Compare(a.to.name, b.to.name))
	})

	return nodes, tunnels
}

// pathOf says which of the node's endpoints this is.
func (n *node) pathOf(endpoint netip.AddrPort) path {
	switch m := n.exposed; {
	case m == nil:
		return pathOther
	case slices.Contains(m.Endpoints, endpoint):
		return pathOutside
	case slices.Contains(m.ClusterEndpoints, endpoint):
		return pathInside
	case slices.Contains(m.RetiredEndpoints, endpoint):
		return pathRetired
	default:
		return pathOther
	}
}

func (t tunnel) row() []cell {
	var endpoint, through cell

	if t.Endpoint.IsValid() {
		endpoint, through = text(t.Endpoint.String()), cell{Text: t.to.pathOf(t.Endpoint).String()}
	}

	handshake := cell{Text: "never"}
	if !t.LastHandshake.IsZero() {
		handshake.Text = clock(t.LastHandshake)
	}

	return []cell{{t.from.name, t.from.page}, {t.to.name, t.to.page}, {Text: t.State}, endpoint, through, handshake}
}
