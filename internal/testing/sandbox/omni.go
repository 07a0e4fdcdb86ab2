// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package sandbox stands in for Omni in tests, the demo and the benchmark. It is never linked into the product.
//
// It serves COSI state over gRPC on loopback to the real Omni client, checks signatures and Omni's access rules, and
// runs the two steps of Omni that this project relies on. integration-test/conformance holds it equal to a real Omni.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/controller/runtime"
	"github.com/cosi-project/runtime/pkg/controller/runtime/options"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/constants"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
)

// Options configure the stand-in. The zero value is a complete Omni on a free loopback port.
type Options struct {
	// Logger defaults to none.
	Logger *zap.Logger

	// Address defaults to 127.0.0.1:0.
	Address string

	// Services register further gRPC services. Their calls have had their signature verified: see Caller.
	Services []func(*Omni, grpc.ServiceRegistrar)

	// NoControllers leaves request sets and patch requests unanswered. SeedMachine then makes machines.
	NoControllers bool

	// ClusterDeletion puts Omni's finalizer on clusters, and removes one that is torn down together with its unowned patches.
	// Without it a cluster is a plain resource.
	ClusterDeletion bool

	// TeardownCall serves COSI's Teardown call, as Omni does from v1.9.
	TeardownCall bool
}

// Omni is a running stand-in.
type Omni struct {
	state           state.State
	store           atomic.Pointer[store]
	talos           atomic.Pointer[v1alpha1.StateServer]
	watchDelay      atomic.Pointer[func(Call) time.Duration]
	server          *grpc.Server
	listener        *gate
	stopControllers func()
	keys            sync.Map // fingerprint -> *registeredKey
	streams         registry[context.CancelCauseFunc]
	hooks           registry[Hook]
	observers       registry[func(Change)]
	options         Options
	calls           callLog
	serving         sync.WaitGroup
	lifecycle       sync.Mutex
	scaling         sync.Mutex
}

// Start starts a stand-in, which runs until Close.
func Start(ctx context.Context, opts Options) (*Omni, error) {
	if opts.Logger == nil {
		opts.Logger = zap.NewNop()
	}

	if opts.Address == "" {
		opts.Address = "127.0.0.1:0"
	}

	o := &Omni{options: opts}
	o.state = state.WrapCore(typedState{current: &o.store})
	o.store.Store(newStore(Snapshot{}, 0, &o.observers))

	if err := seedSystem(ctx, o.state); err != nil {
		return nil, fmt.Errorf("seeding the stand-in: %w", err)
	}

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", opts.Address)
	if err != nil {
		return nil, err
	}

	if err = o.startControllers(); err != nil {
		return nil, errors.Join(err, listener.Close())
	}

	o.listener = &gate{Listener: listener}
	o.server = grpc.NewServer(
		grpc.ChainUnaryInterceptor(o.interceptUnary),
		grpc.ChainStreamInterceptor(o.interceptStream),
		grpc.MaxRecvMsgSize(constants.GRPCMaxMessageSize),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 10 * time.Second, PermitWithoutStream: true}),
	)

	v1alpha1.RegisterStateServer(o.server, &stateServer{omni: o})

	for _, register := range opts.Services {
		register(o, o.server)
	}

	o.serving.Go(func() {
		if serveErr := o.server.Serve(o.listener); serveErr != nil && !errors.Is(serveErr, grpc.ErrServerStopped) {
			opts.Logger.Error("the stand-in stopped serving", zap.Error(serveErr))
		}
	})

	return o, nil
}

// Endpoint is the URL for Omni's client.
func (o *Omni) Endpoint() string {
	return "grpc://" + o.listener.Addr().String()
}

// State is Omni's own view of its state: no access rules, validation, hooks or call log. It works while the server is stopped.
func (o *Omni) State() state.State {
	return o.state
}

// Close ends the stand-in for good.
func (o *Omni) Close() {
	o.lifecycle.Lock()
	defer o.lifecycle.Unlock()

	o.server.Stop()
	o.serving.Wait()
	o.stopControllers()
}

func (o *Omni) startControllers() error {
	o.stopControllers = func() {}

	if o.options.NoControllers {
		return nil
	}

	rt, err := runtime.NewRuntime(o.state, o.options.Logger, options.WithMetrics(false))
	if err != nil {
		return err
	}

	controllers := []controller.QController{patchController{}, requestSetController{scaling: &o.scaling}}
	if o.options.ClusterDeletion {
		controllers = append(controllers, clusterController{})
	}

	for _, ctrl := range controllers {
		if err = rt.RegisterQController(ctrl); err != nil {
			return err
		}
	}

	o.stopControllers = background(func(ctx context.Context) {
		if runErr := rt.Run(ctx); runErr != nil && ctx.Err() == nil {
			o.options.Logger.Error("the stand-in's controllers stopped", zap.Error(runErr))
		}
	})

	return nil
}

// background runs a function until the returned one is called, which waits for it.
func background(run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())

	var running sync.WaitGroup

	running.Go(func() { run(ctx) })

	return func() {
		cancel()
		running.Wait()
	}
}
