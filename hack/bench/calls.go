// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package main

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
)

// calls are counted by the servers, refused ones included. A watch is a read. The heartbeat is left out.
type calls struct {
	omniWrites, omniReads, kubeWrites, kubeReads int
}

func (c calls) writes() int { return c.omniWrites + c.kubeWrites }

// countCalls returns the calls that are made while a function runs.
func (s *site) countCalls(ctx context.Context, during func() error) (calls, error) {
	writesBefore, readsBefore, err := s.kubeCalls(ctx)
	if err != nil {
		return calls{}, err
	}

	s.omni.ResetCalls()

	if err = during(); err != nil {
		return calls{}, err
	}

	writes, reads, err := s.kubeCalls(ctx)
	counted := calls{kubeWrites: writes - writesBefore, kubeReads: reads - readsBefore}
	counted.omniWrites = len(slices.DeleteFunc(s.omni.Writes(), sandbox.Call.IsHeartbeat))
	counted.omniReads = len(slices.DeleteFunc(s.omni.Calls(), sandbox.Call.IsHeartbeat)) - counted.omniWrites

	return counted, err
}

// kubeCalls reads the API server's own counters. They do not say who called, so only the resources that the product can use count:
// the server calls itself for others, such as the IPAddress of each new Service.
func (s *site) kubeCalls(ctx context.Context) (writes, reads int, err error) {
	text, err := s.kube.Client().Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
	if err != nil {
		return 0, 0, fmt.Errorf("failed to read the API server's metrics: %w", err)
	}

	return parseKubeCalls(text)
}

func parseKubeCalls(text []byte) (writes, reads int, err error) {
	const counter = "apiserver_request_total"

	parser := expfmt.NewTextParser(model.UTF8Validation)

	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	if err != nil {
		return 0, 0, err
	}

	if families[counter] == nil {
		return 0, 0, fmt.Errorf("the API server has no metric %s", counter)
	}

	for _, metric := range families[counter].GetMetric() {
		labels := map[string]string{}

		for _, label := range metric.GetLabel() {
			labels[label.GetName()] = label.GetValue()
		}

		switch count := int(metric.GetCounter().GetValue()); {
		case !slices.Contains([]string{"services", "endpointslices", "events", "nodes"}, labels["resource"]):
		case slices.Contains([]string{"GET", "LIST", "WATCH"}, labels["verb"]):
			reads += count
		default:
			writes += count
		}
	}

	return writes, reads, nil
}
