// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package check

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
)

// access is what signing in with a key has shown. Its conn is nil if that has failed.
type access struct {
	conn     *omniconn.Conn
	role     omnistate.Role
	omniDown bool
}

// reader returns the connection if it may read the clusters' configs.
func (a access) reader() *omniconn.Conn {
	if !a.role.CanRead() {
		return nil
	}

	return a.conn
}

func (c *checker) checkOmni(ctx context.Context) (access, *snapshot.Snapshot) {
	const name = "provider key"

	if c.opts.Endpoint.Err != nil {
		c.reportError("omni", c.opts.Endpoint.Err)
	}

	key := c.signIn(ctx, name, c.opts.Omni, false)

	switch {
	case key.conn == nil:
		return key, nil
	case key.role == omnistate.RoleInfraProvider:
		c.reportKey(name, key.conn, key.role)
	default:
		c.report(failed, name, "%s has the role %s, and only an infra provider may write patch requests. "+
			"Have an Admin run `omnictl serviceaccount renew infra-provider:%s`, and use that key.", key.conn.Key().Name, key.role, c.opts.Provider)
	}

	taken, err := snapshot.Read(ctx, snapshot.NewMirror(ctx, key.conn.State), c.opts.Provider)
	if err != nil {
		c.report(failed, "omni", "%v. Check the key's role, and that any proxy before Omni passes gRPC streams.", err)
	} else {
		c.report(passed, "omni", "%s answers for the provider %s", c.opts.Endpoint.Value, c.opts.Provider)
	}

	return key, taken
}

func (c *checker) checkOperatorKey(ctx context.Context, omniDown bool) access {
	const name = "operator key"

	if c.opts.Operator.Err == nil && c.opts.Operator.Value == nil && c.opts.Endpoint.Err == nil {
		c.report(skipped, name, "none is given. With --omni-operator-key-file, KubeSpan is enabled for the whole cluster, outside workers included.")

		return access{}
	}

	key := c.signIn(ctx, name, c.opts.Operator, omniDown)

	switch {
	case key.conn == nil:
	case key.role.CanOperate():
		c.reportKey(name, key.conn, key.role)
	default:
		c.report(failed, name, "%s has the role %s, which may not write patches. "+
			"Make a key with `omnictl serviceaccount create --use-user-role=false --role=Operator omni-kubespan`.", key.conn.Key().Name, key.role)
	}

	return key
}

// signIn asks for the key's role, and reports why if Omni does not tell it.
func (c *checker) signIn(ctx context.Context, name string, dialed loaded[*omniconn.Conn], omniDown bool) access {
	conn := dialed.Value

	switch {
	case dialed.Err != nil:
		c.reportError(name, dialed.Err)

		return access{}
	case conn != nil && conn.Expired() != nil:
		c.reportError(name, conn.Expired())

		return access{}
	case conn == nil || omniDown:
		c.report(skipped, name, "its role cannot be asked without Omni")

		return access{}
	}

	role, err := omnistate.ReadRole(ctx, conn.State)

	switch code := grpcstatus.Code(err); {
	case err == nil:
		return access{conn: conn, role: role}
	case code == codes.Unauthenticated || code == codes.PermissionDenied:
		c.report(failed, name, "%s does not accept the key of %s: %s. Check that it is this Omni's and that this clock is right; else %s.",
			c.opts.Endpoint.Value, conn.Key().Name, grpcstatus.Convert(err).Message(), omniconn.RenewAdvice(conn.Key()))
	default:
		c.report(failed, "omni", "%s does not answer: %s. Check --omni-api-endpoint, its certificate, and the way there.",
			c.opts.Endpoint.Value, grpcstatus.Convert(err).Message())
		c.report(skipped, name, "its role cannot be asked without Omni")

		return access{omniDown: true}
	}

	return access{}
}

func (c *checker) reportKey(name string, conn *omniconn.Conn, role omnistate.Role) {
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
