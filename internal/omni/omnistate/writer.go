// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package omnistate

import (
	"context"
	"fmt"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/owned"

	"github.com/omni-kubespan/omni-kubespan/internal/throttle"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Writer writes under one owner. An owned.State is one, and so is a controller's runtime.
type Writer interface {
	Create(context.Context, resource.Resource, ...owned.CreateOption) error
	Update(context.Context, resource.Resource) error
	Teardown(context.Context, resource.Pointer, ...owned.DeleteOption) (bool, error)
	Destroy(context.Context, resource.Pointer, ...owned.DeleteOption) error
}

// Refuse returns a writer whose every call fails with the error.
func Refuse(err error) Writer {
	return owned.New(state.WrapCore(state.Filter(nil, func(context.Context, state.Access) error { return err })), "")
}

// Throttle returns a writer whose creates and updates may fail with a *throttle.Error. A removal never waits: no loop is made of removals alone.
func Throttle(writer Writer, limiter *throttle.Limiter) Writer {
	return throttled{Writer: writer, limiter: limiter}
}

type throttled struct {
	Writer

	limiter *throttle.Limiter
}

func (t throttled) Create(ctx context.Context, res resource.Resource, opts ...owned.CreateOption) error {
	return t.limiter.Do(Describe(res.Metadata()), func() error { return t.Writer.Create(ctx, res, opts...) })
}

func (t throttled) Update(ctx context.Context, res resource.Resource) error {
	return t.limiter.Do(Describe(res.Metadata()), func() error { return t.Writer.Update(ctx, res) })
}

// Describe names a resource for a person and for a limiter. A claim's ID passes from one machine to the next, so the machine is part of its name.
func Describe(md *resource.Metadata) string {
	plural, _, _ := strings.Cut(md.Type(), ".")
	name := plural + "/" + md.ID()

	if request, ok := md.Labels().Get(resources.LabelMachineRequest); ok && !strings.HasSuffix(name, request) {
		name += " of " + request
	}

	return name
}

// Save creates a resource that has no version, and updates one that has.
func Save(ctx context.Context, writer Writer, res resource.Resource) error {
	var err error

	if res.Metadata().Version().Equal(resource.VersionUndefined) {
		err = writer.Create(ctx, res)
	} else {
		err = writer.Update(ctx, res)
	}

	if err != nil {
		return fmt.Errorf("failed to write %s: %w", Describe(res.Metadata()), err)
	}

	return nil
}

// Destroy removes a resource, unless it is gone already.
func Destroy(ctx context.Context, writer Writer, md *resource.Metadata) error {
	if err := writer.Destroy(ctx, md); err != nil && !state.IsNotFoundError(err) {
		return fmt.Errorf("failed to remove %s: %w", Describe(md), err)
	}

	return nil
}
