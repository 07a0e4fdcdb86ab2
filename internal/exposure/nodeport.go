// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// maxDeclined bounds how many of the API server's picks are given back in one round.
const maxDeclined = 8

// allocateNodePort creates the Service before the claim, as only the API server knows which node ports are free.
// Rounds back off, not single writes: a port that is given back may be another machine's, and must not wait.
func allocateNodePort(
	ctx context.Context, cfg config.Config, seen observed, around view, claims *claims, services service.Writer, chosen selected,
) (claimedPort, step.Result) {
	port := claimedPort{claim: chosen.claim, service: seen.service}

	result := service.Unwritable(seen.provider, port.service)
	if !result.OK() {
		return port, result.Stopping()
	}

	var refused []uint16

	for declined := 0; declined < maxDeclined; {
		offered := nodePortOf(port.service)

		if offered == 0 {
			if wait := around.nodePortRounds.Wait(seen.id); wait > 0 {
				return port, noNodePort(cfg, seen, chosen, wait)
			}

			// Zero asks for any.
			var asked uint16

			if !allocator.Candidates(cfg, chosen.Selection).IsZero() {
				if asked, result = choosePort(cfg, seen, around, chosen, refused); result.Stop {
					if len(refused) > 0 {
						break
					}

					return port, result
				}
			}

			desired := service.ForMachine(seen.provider, chosen.withClusterIPs(chosen.claim), port.service)
			desired.Spec.Ports[0].NodePort = int32(asked)

			switch port.service, result = ensureService(ctx, around, services, port.service, desired); {
			case asked != 0 && kube.IsNodePortTaken(result.Err):
				refused = append(refused, asked)
			case !result.OK():
				return port, result.Stopping()
			case nodePortOf(port.service) == 0: // a dry run
				return port, step.Result{Skipped: true, Stop: true}
			}

			continue
		}

		if around.ledger.Allows(seen.machine(), offered) && !around.ledger.HeldByOther(offered, seen.id) {
			if claimed, err := tryPort(ctx, around, claims, chosen.claim, offered); err != nil || claimed {
				port.claim.Port = offered

				return port, step.FromOmni(err)
			}
		}

		// The port is reserved, or is that of a machine whose Service was deleted and is about to be restored.
		if port.service, result = services.Ensure(ctx, port.service, service.WithoutNodePort(port.service)); !result.OK() {
			return port, result.Stopping()
		}

		if slices.Contains(refused, offered) { // it has few others to offer
			break
		}

		refused = append(refused, offered)
		declined++
	}

	return port, noNodePort(cfg, seen, chosen, around.nodePortRounds.Count(seen.id))
}

func noNodePort(cfg config.Config, seen observed, chosen selected, recheck time.Duration) step.Result {
	full := resources.ReasonPoolFull.Because("the node ports that it could have are all reserved, claimed or those of other Services")

	// As choosePort says it. Machines that try one port in turn would otherwise go back and forth between two messages.
	if !allocator.Candidates(cfg, chosen.Selection).IsZero() {
		full = allocator.PoolFull(cfg, chosen.Selection, seen.machine())
	}

	return step.Result{Problem: full, Recheck: recheck, Stop: true}
}

// checkNodePorts looks for a node port that a move can get. It asks the API server in dry runs, as a Service of any namespace may have one.
// It does not use choosePort, which holds a port, and on letting go of it would wake this machine again.
func checkNodePorts(ctx context.Context, cfg config.Config, seen observed, around view, chosen selected, target allocator.Claim) step.Result {
	ports, keeps := allocator.Candidates(cfg, chosen.asked), target.Port != 0
	if keeps {
		ports = config.PortRange{First: target.Port, Last: target.Port}
	}

	var result step.Result

	for i := range ports.Len() {
		target.Port, target.Announcement = ports.First+uint16(i), resources.Announcement{} // the old Service has the cluster IP

		if !keeps && (!around.ledger.Allows(seen.machine(), target.Port) || around.ledger.HeldByOther(target.Port, seen.id)) {
			continue
		}

		if hasNodePort(chosen.claim, seen.service, target.Port) {
			return step.Result{}
		}

		err := around.uncached.TryNextService(ctx, service.ForMachine(seen.provider, target, nil))
		if !kube.IsNodePortTaken(err) {
			return service.Failure(err)
		}

		result = nodePortTaken(target.Port)
	}

	return result
}

// hasNodePort reports whether a machine has the port by its claim, or by its Service, which may be nil.
func hasNodePort(held allocator.Claim, svc *corev1.Service, port uint16) bool {
	if held.Frozen.Type == resources.PoolNodePort && held.Port == port {
		return true
	}

	return svc != nil && (svc.Spec.HealthCheckNodePort == int32(port) ||
		slices.ContainsFunc(svc.Spec.Ports, func(own corev1.ServicePort) bool { return own.NodePort == int32(port) }))
}

func nodePortTaken(port uint16) step.Result {
	return step.Result{Problem: resources.ReasonPortTaken.Because("another Service has taken the node port %d", port), Recheck: step.RecheckInterval}
}

func nodePortOf(svc *corev1.Service) uint16 {
	if svc == nil || svc.Spec.Type != corev1.ServiceTypeNodePort || len(svc.Spec.Ports) == 0 {
		return 0
	}

	return uint16(svc.Spec.Ports[0].NodePort)
}
