// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/guests"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	cluster    = "prod"
	machineSet = cluster + "-control-planes"
	machines   = 3

	config = `pools:
  public:
    type: LoadBalancer
    loadBalancer: metallb
    share: pool
    ports: 52000-52009
expose:
  - machineSet: "*-control-planes"
`
)

func introduce() {
	fmt.Print(`omni-kubespan gives each Talos VM inside a Kubernetes cluster a KubeSpan endpoint that outside workers can reach.

  Real:       omni-kubespan, etcd, kube-apiserver, omnictl, Omni's client and provider SDK
  Stand-ins:  Omni's server, the load balancer, the VMs and Talos. No packets flow here; "make e2e" sends them.
`)
}

func (s *stage) tell(ctx context.Context) error {
	heading("1. The controller runs beside the infra provider, with the provider's key")
	fmt.Println(indent("$ cat " + configFile + "\n" + config + "$ omni-kubespan run --config " + configFile))

	heading("2. Omni requests three control planes. Each gets a Service with a port of its own")

	set := sandbox.RequestSet{ID: machineSet, ProviderID: string(provider), Count: machines}

	if err := s.omni.State().Create(ctx, set.Resource()); err != nil {
		return err
	}

	now, err := s.await(ctx, machines)
	if err != nil {
		return err
	}

	showServices(now)
	heading("3. Omni patches each machine to announce its endpoint, then its cluster IP, and to hide its pod address, which a restart changes")

	for _, patch := range now.patches {
		fmt.Printf("%s\n\n", indent("# ConfigPatch "+patch.id+"\n"+patch.text))
	}

	gone := now.exposures[0].Metadata().ID()

	fmt.Printf("4. %s is deleted. What it had goes, and the others keep their ports\n\n", gone)

	if err = s.omni.DeleteRequest(ctx, gone); err != nil {
		return err
	}

	if now, err = s.await(ctx, machines-1); err != nil {
		return err
	}

	showServices(now)
	fmt.Printf("\n%s\n", indent("Left: "+now.String()))
	heading("5. The machines join their cluster. This is what an operator sees; the peers are simulated")

	if err = s.join(ctx, now); err != nil {
		return err
	}

	if err = s.show(ctx, "status"); err != nil {
		return err
	}

	return s.show(ctx, "omnictl", "get", "kubespanexposures")
}

func (s *stage) join(ctx context.Context, now *snapshot) (err error) {
	if s.talos, err = guests.Start(context.WithoutCancel(ctx), s.omni); err != nil {
		return err
	}

	s.closers = append(s.closers, s.talos.Close)

	return s.talos.Set(ctx, xslices.Map(now.exposures, func(exposure *resources.KubeSpanExposure) guests.Machine {
		return guests.Machine{UUID: exposure.TypedSpec().MachineID, Hostname: exposure.Metadata().ID(), Cluster: cluster}
	})...)
}

func showServices(now *snapshot) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)

	fmt.Fprintln(table, margin+"SERVICE\tTYPE\tENDPOINT\tCLUSTER IP\tFORWARDS TO")

	for _, exposure := range now.exposures {
		spec := exposure.TypedSpec()

		for _, service := range now.services {
			if port := service.Spec.Ports[0]; service.Namespace+"/"+service.Name == spec.Service {
				fmt.Fprintf(table, "%s%s\t%s\t%s:%d/%s\t%s\t%s:%s\n", margin, service.Name, service.Spec.Type,
					service.Status.LoadBalancer.Ingress[0].IP, port.Port, port.Protocol, service.Spec.ClusterIP, spec.Backends[0], port.TargetPort.String())
			}
		}
	}

	table.Flush() //nolint:errcheck // it is the standard output
}

// show runs the binary as the operator would, and prints the command line and the output.
func (s *stage) show(ctx context.Context, args ...string) error {
	line := "omni-kubespan " + strings.Join(args, " ")
	output, err := s.command(ctx, s.operatorKey, args...).CombinedOutput()

	fmt.Printf("%s\n\n", indent("$ "+line+"\n"+string(output)))

	if err != nil {
		return fmt.Errorf("%s: %w", line, err)
	}

	return nil
}

func (s *stage) showEnvironment() {
	fmt.Print("All of it keeps running until Ctrl-C. In another terminal:\n\n")

	fmt.Println(indent(strings.Join([]string{
		"export PATH=" + shellQuote(filepath.Dir(s.binary)+":"+filepath.Dir(s.omnictl)) + `:"$PATH"`,
		"export KUBECONFIG=" + shellQuote(s.kube.Kubeconfig()),
		"export OMNI_ENDPOINT=" + shellQuote(s.omni.Endpoint()),
		`export OMNI_SERVICE_ACCOUNT_KEY="$(cat ` + shellQuote(s.path(operatorKeyFile)) + `)"`,
		"",
		"omni-kubespan status",
		"omni-kubespan status MACHINE",
		"omni-kubespan omnictl get allocatedendpoints",
		"kubectl get services",
		"tail -f " + shellQuote(s.path(logFile)),
	}, "\n")))
}

const margin = "   "

func heading(text string) { fmt.Printf("\n%s\n\n", text) }

func indent(text string) string {
	return margin + strings.ReplaceAll(strings.TrimRight(text, "\n"), "\n", "\n"+margin)
}
