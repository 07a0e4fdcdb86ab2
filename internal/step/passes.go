// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package step

import (
	"errors"
	"net"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/state"
	"go.uber.org/zap"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// maxPasses bounds how often one reconcile starts over after losing a race, before it backs off.
const maxPasses = 5

// ErrStale is a conflict like those that Omni and Kubernetes report: the write was decided on what may be out of date.
// The writers of a pass over the caches answer every call with it.
var ErrStale = errors.New("the resources keep changing")

// Converge makes a pass over the caches, which usually finds nothing to do. If it does, or after a lost race, the next reads from the servers.
// It returns what a QController's Reconcile should.
func Converge(pass func(cached bool) Result) error {
	result := pass(true)

	for passes := 1; passes < maxPasses && result.Raced(); passes++ {
		result = pass(false)
	}

	if result.Err == nil && result.Recheck > 0 {
		return controller.NewRequeueInterval(result.Recheck)
	}

	return result.Err
}

// Environment is what a chain works with.
type Environment struct {
	Omni state.State
	// Kube is nil without a cluster.
	Kube     *kube.Client
	DNS      *net.Resolver
	Logger   *zap.Logger
	Provider resources.Provider
	Config   config.Config
}
