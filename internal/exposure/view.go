// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"context"
	"net/netip"
	"slices"
	"strconv"

	"github.com/cosi-project/runtime/pkg/resource"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/throttle"
	"github.com/omni-kubespan/omni-kubespan/internal/wake"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// What a machine can wait for.
const (
	topicFreePort   wake.Topic = "free port"
	topicNodes      wake.Topic = "nodes"
	topicKubernetes wake.Topic = "kubernetes"
)

func topicPort(port uint16) wake.Topic { return wake.Topic("port " + strconv.Itoa(int(port))) }

// view is what one machine sees of the others, of the host cluster and of DNS. It can change none of them.
// Where the machine would wait on an answer, it is woken when that may have changed.
type view struct {
	omni   omnistate.Reader
	ledger *allocator.Ledger
	// cache and uncached are nil without a cluster.
	cache    *kube.Cache
	uncached serviceReader
	lookup   service.Lookup
	// await comes before the read that it is for.
	await func(wake.Topic)
	// nodePortRounds bounds how often the machine asks the API server for node ports that it cannot use.
	nodePortRounds *throttle.Limiter

	id resource.ID
}

type serviceReader interface {
	Service(ctx context.Context, name string) (*corev1.Service, error)
	ForeignServices(ctx context.Context, labelValue string) ([]*corev1.Service, error)
}

// proposePort returns the lowest port that is free and not refused.
func (v view) proposePort(machine allocator.Machine, candidates config.PortRange, refused []uint16) (uint16, bool) {
	// A Service may have no claim in this Omni: an orphan, or another provider's.
	skip := func(port uint16) bool { return slices.Contains(refused, port) || len(v.othersOnPort(port)) > 0 }

	if port, ok := v.ledger.Choose(machine, candidates, skip); ok {
		return port, true
	}

	v.await(topicFreePort)

	return v.ledger.Choose(machine, candidates, skip)
}

// announcer returns another machine that has the endpoint.
func (v view) announcer(endpoint netip.AddrPort) (resource.ID, bool) {
	if _, taken := v.ledger.Announcer(endpoint, v.id); !taken {
		return "", false
	}

	v.await(topicFreePort)

	return v.ledger.Announcer(endpoint, v.id)
}

// othersOnPort returns the Services of other machines that use the port.
func (v view) othersOnPort(port uint16) []*corev1.Service {
	if v.cache == nil {
		return nil
	}

	return slices.DeleteFunc(v.cache.ServicesOnPort(port), func(other *corev1.Service) bool {
		return other.Name == resources.ServiceName(v.id) || other.Labels[resources.LabelMachineRequest] == resources.LabelValue(v.id)
	})
}
