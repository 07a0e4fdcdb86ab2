// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package metrics defines the controllers' Prometheus metrics. None has a label for each machine.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/siderolabs/gen/containers"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Namespace starts the name of every metric.
const Namespace = "omni_kubespan"

// Status is what machines are counted by.
type Status struct {
	Phase  resources.Phase
	Reason resources.Reason
}

// InCluster is what tunnels are counted by.
type InCluster struct {
	Cluster, State string
}

// MoveReasons are the states of a move.
var MoveReasons = []resources.Reason{resources.ReasonMovePending, resources.ReasonMoveBlocked, resources.ReasonMoving, resources.ReasonMoveStalled}

// Snapshot is the state that is read at each scrape.
type Snapshot struct {
	Machines map[Status]int
	// Moves counts the machines and API server endpoints that have each of MoveReasons, as their headline or as a warning.
	Moves            map[resources.Reason]int
	PoolPorts        map[string]int
	PoolClaims       map[string]int
	OrphanedServices int
	// Tunnels counts announced machines by the reason of their last two links, and ControlPlanes by whether they are reached from outside.
	Tunnels, ControlPlanes map[InCluster]int
}

// Metrics is a prometheus.Collector.
type Metrics struct {
	TimeToAnnounce  prometheus.Histogram
	ReconcileErrors *prometheus.CounterVec
	WatchRestarts   *prometheus.CounterVec
	// WatchHealthy is 0 or 1, by source. A registry would read a Gauge after Collect, and could pair a broken watch with figures from before.
	WatchHealthy containers.ConcurrentMap[string, int]

	snapshot func() (Snapshot, bool)

	watchHealthy, machines, moves, poolPorts, poolClaims, orphans, tunnels, controlPlanes *prometheus.Desc
}

// New creates the metrics. While snapshot reports false, its figures are left out, as zero would be a lie.
func New(snapshot func() (Snapshot, bool)) *Metrics {
	desc := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc(prometheus.BuildFQName(Namespace, "", name), help, labels, nil)
	}

	return &Metrics{
		TimeToAnnounce: prometheus.NewHistogram(prometheus.HistogramOpts{
			Namespace: Namespace, Name: "time_to_announce_seconds",
			Help:    "Time from selecting a machine to writing its patch request, which includes the wait for it to join Omni.",
			Buckets: []float64{0.1, 0.25, 1, 2.5, 10, 30, 60, 120, 300, 600, 1800},
		}),
		ReconcileErrors: prometheus.NewCounterVec(prometheus.CounterOpts{
			Namespace: Namespace, Name: "reconcile_errors_total", Help: "Reconciles that failed and will be retried.",
		}, []string{"controller"}),
		watchHealthy: desc("watch_healthy", "Whether the watches on a source are up and have listed everything.", "source"),
		WatchRestarts: prometheus.NewCounterVec(prometheus.CounterOpts{
			Namespace: Namespace, Name: "watch_restarts_total", Help: "Times that the watches on Omni broke or could not be set up.",
		}, []string{"source"}),
		snapshot:   snapshot,
		machines:   desc("machines", "Selected machines, by the phase and reason of their exposure.", "phase", "reason"),
		moves:      desc("moves", "Machines and API server endpoints that are to follow their rule, by how their move stands.", "reason"),
		poolPorts:  desc("pool_ports", "Ports in a pool's range. Pools without a range are left out.", "pool"),
		poolClaims: desc("pool_claims", "Ports that are claimed from a pool.", "pool"),
		orphans:    desc("orphaned_services", "Services of ours of which this Omni knows nothing."),

		tunnels:       desc("tunnels", "Announced machines, by why their patch is not applied or their peers are not up.", "cluster", "reason"),
		controlPlanes: desc("control_planes", "Announced control planes, by whether a machine that is not this provider's has a tunnel to them.", "cluster", "reach"),
	}
}

func (m *Metrics) parts() []prometheus.Collector {
	return []prometheus.Collector{m.TimeToAnnounce, m.ReconcileErrors, m.WatchRestarts}
}

// Describe implements prometheus.Collector.
func (m *Metrics) Describe(ch chan<- *prometheus.Desc) {
	for _, part := range m.parts() {
		part.Describe(ch)
	}

	for _, desc := range []*prometheus.Desc{m.watchHealthy, m.machines, m.moves, m.poolPorts, m.poolClaims, m.orphans, m.tunnels, m.controlPlanes} {
		ch <- desc
	}
}

// Collect implements prometheus.Collector.
func (m *Metrics) Collect(ch chan<- prometheus.Metric) {
	for _, part := range m.parts() {
		part.Collect(ch)
	}

	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		ch <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}

	m.WatchHealthy.ForEach(func(source string, healthy int) { gauge(m.watchHealthy, healthy, source) })

	snapshot, ok := m.snapshot()
	if !ok {
		return
	}

	for status, count := range snapshot.Machines {
		gauge(m.machines, count, string(status.Phase), string(status.Reason))
	}

	for _, reason := range MoveReasons {
		gauge(m.moves, snapshot.Moves[reason], string(reason))
	}

	for pool, count := range snapshot.PoolPorts {
		gauge(m.poolPorts, count, pool)
	}

	for pool, count := range snapshot.PoolClaims {
		gauge(m.poolClaims, count, pool)
	}

	for in, count := range snapshot.Tunnels {
		gauge(m.tunnels, count, in.Cluster, in.State)
	}

	for in, count := range snapshot.ControlPlanes {
		gauge(m.controlPlanes, count, in.Cluster, in.State)
	}

	gauge(m.orphans, snapshot.OrphanedServices)
}
