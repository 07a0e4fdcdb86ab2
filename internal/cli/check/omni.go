// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package check

import (
	"context"
	"time"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/virtual"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
)

const roleInfraProvider = "InfraProvider"

// Role asks Omni for the role of the key behind a state.
func Role(ctx context.Context, st state.State) (string, error) {
	user, err := safe.StateGet[*virtual.CurrentUser](ctx, st, virtual.NewCurrentUser().Metadata())
	if err != nil {
		return "", err
	}

	return user.TypedSpec().Value.GetRole(), nil
}

// CanOperate reports whether a role may write config patches and machine labels.
func CanOperate(role string) bool {
	return role == "Operator" || role == "Admin"
}

func canRead(role string) bool {
	return role == "Reader" || CanOperate(role)
}

func (c *checker) checkOmni(ctx context.Context) {
	const name = "provider key"

	if c.opts.Endpoint.Err != nil {
		c.reportError("omni", c.opts.Endpoint.Err)
	}

	role, ok := c.signIn(ctx, name, c.opts.Omni)
	if !ok {
		return
	}

	conn := c.opts.Omni.Value

	if canRead(role) {
		c.reader = conn
	}

	if role == roleInfraProvider {
		c.reportKey(name, conn, role)
	} else {
		c.report(failed, name, "%s has the role %s, and only an infra provider may write patch requests. "+
			"Have an Admin run `omnictl serviceaccount renew infra-provider:%s`, and use that key.", conn.Key().Name, role, c.opts.Provider)
	}

	var err error

	if c.inventory, err = snapshot.Read(ctx, snapshot.NewMirror(ctx, conn.State), c.opts.Provider); err != nil {
		c.report(failed, "omni", "%v. Check the key's role, and that any proxy before Omni passes gRPC streams.", err)

		return
	}

	c.report(passed, "omni", "%s answers for the provider %s", c.opts.Endpoint.Value, c.opts.Provider)
}

func (c *checker) checkOperatorKey(ctx context.Context) {
	const name = "operator key"

	if c.opts.Operator.Err == nil && c.opts.Operator.Value == nil && c.opts.Endpoint.Err == nil {
		c.report(skipped, name, "none is given. With --omni-operator-key-file, KubeSpan is enabled for the whole cluster, outside workers included.")

		return
	}

	role, ok := c.signIn(ctx, name, c.opts.Operator)
	if !ok {
		return
	}

	conn := c.opts.Operator.Value

	if canRead(role) {
		c.reader = conn
	}

	if CanOperate(role) {
		c.reportKey(name, conn, role)
	} else {
		c.report(failed, name, "%s has the role %s, which may not write patches. "+
			"Make a key with `omnictl serviceaccount create --use-user-role=false --role=Operator omni-kubespan`.", conn.Key().Name, role)
	}
}

// signIn returns the key's role, or reports why Omni does not tell it.
func (c *checker) signIn(ctx context.Context, name string, loaded Loaded[*omniconn.Conn]) (string, bool) {
	conn := loaded.Value

	switch {
	case loaded.Err != nil:
		c.reportError(name, loaded.Err)

		return "", false
	case conn != nil && conn.Expired() != nil:
		c.reportError(name, conn.Expired())

		return "", false
	case conn == nil || c.omniDown:
		c.report(skipped, name, "its role cannot be asked without Omni")

		return "", false
	}

	role, err := Role(ctx, conn.State)

	switch code := grpcstatus.Code(err); {
	case err == nil:
		return role, true
	case code == codes.Unauthenticated || code == codes.PermissionDenied:
		c.report(failed, name, "%s does not accept the key of %s: %s. Check that it is this Omni's and that this clock is right; else %s.",
			c.opts.Endpoint.Value, conn.Key().Name, grpcstatus.Convert(err).Message(), omniconn.RenewAdvice(conn.Key()))
	default:
		c.omniDown = true

		c.report(failed, "omni", "%s does not answer: %s. Check --omni-api-endpoint, its certificate, and the way there.",
			c.opts.Endpoint.Value, grpcstatus.Convert(err).Message())
		c.report(skipped, name, "its role cannot be asked without Omni")
	}

	return "", false
}

func (c *checker) reportKey(name string, conn *omniconn.Conn, role string) {
	key := conn.Key()
	expiry := key.Expires.UTC().Format(time.DateOnly)

	switch {
	case key.Expires.IsZero():
		c.report(passed, name, "%s has the role %s, and does not expire", key.Name, role)
	case time.Until(key.Expires) < omniconn.ExpiryWarning:
		c.report(warned, name, "%s has the role %s, and expires soon, on %s: %s.", key.Name, role, expiry, omniconn.RenewAdvice(key))
	default:
		c.report(passed, name, "%s has the role %s, and expires on %s", key.Name, role, expiry)
	}
}
