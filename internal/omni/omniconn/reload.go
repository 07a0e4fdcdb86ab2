// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package omniconn

import (
	"context"
	"fmt"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/omni-kubespan/omni-kubespan/internal/filewatch"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnikey"
)

const (
	// ExpiryWarning is how long before a key expires we begin to say so.
	ExpiryWarning = 30 * 24 * time.Hour

	warnInterval = 12 * time.Hour
	// A file is read again though it looks the same, as Omni may by then accept its key.
	rereadInterval = time.Minute
)

// KeepKey warns of the key's expiry and, if it came from a file, takes up each replacement, until the context ends.
func (c *Conn) KeepKey(ctx context.Context, path string, logger *zap.Logger) {
	keeper := keyKeeper{conn: c, file: filewatch.New(path, 0), path: path, logger: logger}

	wait.UntilWithContext(ctx, keeper.check, filewatch.Interval)
}

type keyKeeper struct {
	warned      time.Time
	checked     time.Time
	file        *filewatch.Watch
	conn        *Conn
	logger      *zap.Logger
	path        string
	lastProblem string
}

func (k *keyKeeper) check(ctx context.Context) {
	defer k.warnOfExpiry()

	if !k.file.Changed() && time.Since(k.checked) < rereadInterval {
		return
	}

	k.checked = time.Now()

	if err := k.reload(ctx); err == nil {
		k.lastProblem = ""
	} else if err.Error() != k.lastProblem {
		k.lastProblem = err.Error()
		k.logger.Error("the key file cannot be used, so the key in use stays", zap.String("path", k.path), zap.String("error", k.lastProblem))
	}

	// A refusal can pass, as when a clock is set right, and a standby makes no other call that would show it.
	if k.conn.signer.Load().refused.Load() {
		k.conn.Probe(ctx) //nolint:errcheck // KeyErr has the result
	}
}

func (k *keyKeeper) warnOfExpiry() {
	switch key := k.conn.Key(); {
	case key.Expires.IsZero() || time.Until(key.Expires) > ExpiryWarning:
	case key.Expired() && (k.warned.Before(key.Expires) || time.Since(k.warned) > warnInterval):
		k.warned = time.Now()
		k.logger.Error("the key has expired; all that it manages stands as it is", zap.Error(k.conn.Expired()))
	case time.Since(k.warned) > warnInterval:
		k.warned = time.Now()
		k.logger.Warn("the key expires soon: "+RenewAdvice(key), zap.String("account", key.Name), zap.Time("expires", key.Expires))
	}
}

func (k *keyKeeper) reload(ctx context.Context) error {
	if k.path == "" {
		return nil
	}

	current := k.conn.Key()

	key, err := omnikey.Load(k.path)
	if err != nil || key == current {
		return err
	}

	currentID, _ := current.ProviderID()

	switch id, _ := key.ProviderID(); {
	case id != currentID:
		return fmt.Errorf("it holds a key of %s, not of %s: restart to change the account", key.Name, current.Name)
	case key.Expired():
		return fmt.Errorf("its key has expired: %s", RenewAdvice(key))
	case refuses(ctx, k.conn.options, key):
		return fmt.Errorf("it is tried again each minute, as Omni does not accept its key: check that it is for this Omni, or %s", RenewAdvice(key))
	}

	k.conn.SetKey(key)
	k.warned = time.Time{}
	k.logger.Info("key reloaded", zap.String("account", key.Name), zap.Time("expires", key.Expires))

	return nil
}

// refuses reports whether Omni is reached and does not accept the key.
func refuses(ctx context.Context, opts Options, key omnikey.Key) bool {
	trial, err := Dial(opts, key)
	if err != nil {
		return false
	}

	defer trial.Close()

	return status.Code(trial.Probe(ctx)) == codes.Unauthenticated
}
