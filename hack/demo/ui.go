// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/guests"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver/process"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// serveUI adds clusters that have something the matter with them, and starts `ui`.
func (s *stage) serveUI(ctx context.Context) error {
	heading("6. Two more clusters, both broken: a firewall stops a worker of edge, and the workers of lab have no KubeSpan")

	if err := s.addClusters(ctx); err != nil {
		return err
	}

	log := s.path("ui.log")

	ui, err := process.Start(s.command(context.WithoutCancel(ctx), s.operatorKey, "ui", "--no-browser", "--listen", "127.0.0.1:0"), log)
	if err != nil {
		return err
	}

	s.onClose(ui.Stop)

	return wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(context.Context) (bool, error) {
		printed, err := os.ReadFile(log)
		if err != nil || !regexp.MustCompile(`http://\S+\n`).Match(printed) {
			return false, errors.Join(err, ui.Err())
		}

		fmt.Printf("%s\n\n", indent("$ omni-kubespan ui\n"+string(printed)))

		return true, nil
	})
}

func (s *stage) addClusters(ctx context.Context) error {
	for _, name := range []string{"edge", "lab"} {
		set := sandbox.RequestSet{ID: name + "-control-planes", ProviderID: string(provider), Count: machines}

		if err := s.omni.State().Create(ctx, set.Resource()); err != nil {
			return err
		}
	}

	now, err := s.await(ctx, 3*machines-1)
	if err != nil {
		return err
	}

	var all []guests.Machine

	for _, exposure := range now.exposures {
		spec := exposure.TypedSpec()
		all = append(all, guests.Machine{UUID: spec.MachineID, Hostname: exposure.Metadata().ID(), Cluster: strings.TrimSuffix(spec.MachineSet, "-control-planes")})
	}

	for name, workers := range map[string]int{cluster: 3, "edge": 4, "lab": 2} {
		for i := range workers {
			host := fmt.Sprintf("%s-worker-%d", name, i+1)
			all = append(all, guests.Machine{UUID: sandbox.MachineUUID(host), Hostname: host, Cluster: name, Firewalled: host == "edge-worker-3"})
		}
	}

	for _, name := range []string{cluster, "edge"} {
		if err = safe.StateModify(ctx, s.omni.State(), omni.NewConfigPatch("400-kubespan-"+name), func(patch *omni.ConfigPatch) error {
			patch.Metadata().Labels().Set(omni.LabelCluster, name)

			return patch.TypedSpec().Value.SetUncompressedData([]byte(talosconfig.EnablingPatch(resources.FormLegacy)))
		}); err != nil {
			return err
		}
	}

	return s.talos.Set(ctx, all...)
}
