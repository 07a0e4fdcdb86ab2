// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package omniconn

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"
	"go.uber.org/zap"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnikey"
)

const (
	// ExpiryWarning is how long before a key expires we begin to say so.
	ExpiryWarning = 30 * 24 * time.Hour

	warnInterval = 12 * time.Hour
	// Some file systems, NFS for one, report no changes.
	rereadInterval = time.Minute
	// An editor writes a file in several steps.
	settleTime   = 100 * time.Millisecond
	probeTimeout = 10 * time.Second
)

// KeepKey warns of the key's expiry and, if it came from a file, takes up each replacement, until the context ends.
func (c *Conn) KeepKey(ctx context.Context, path string, logger *zap.Logger) {
	var (
		changes  <-chan fsnotify.Event
		failures <-chan error
	)

	if path != "" {
		watcher, err := watchFile(path)
		if err != nil {
			logger.Warn("cannot watch the key file, so it is read once a minute", zap.String("path", path), zap.Error(err))
		} else {
			defer watcher.Close() //nolint:errcheck

			changes, failures = watcher.Events, watcher.Errors
		}
	}

	keeper := keyKeeper{conn: c, path: path, logger: logger}
	timer := time.NewTimer(0)

	for {
		select {
		case <-ctx.Done():
			return
		case <-changes:
			// Not put off by each event: the folder may hold a busy log file.
			if !keeper.changed {
				keeper.changed = true

				timer.Reset(settleTime)
			}
		case <-failures: // an overflow; the next read makes up for it
		case <-timer.C:
			timer.Reset(keeper.check(ctx))
		}
	}
}

// watchFile watches the file's folder, as a Secret's files are replaced by swapping a symbolic link beside them.
func watchFile(path string) (*fsnotify.Watcher, error) {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, err
	}

	if err = watcher.Add(filepath.Dir(path)); err != nil {
		watcher.Close() //nolint:errcheck

		return nil, err
	}

	return watcher, nil
}

type keyKeeper struct {
	warned      time.Time
	conn        *Conn
	logger      *zap.Logger
	path        string
	lastProblem string
	changed     bool
}

// check returns when to check again.
func (k *keyKeeper) check(ctx context.Context) time.Duration {
	k.changed = false

	if k.path != "" {
		problem := ""
		if err := k.reload(ctx); err != nil {
			problem = err.Error()
		}

		if problem != "" && problem != k.lastProblem {
			k.logger.Error("the key file cannot be used, so the key in use stays", zap.String("path", k.path), zap.String("error", problem))
		}

		k.lastProblem = problem
	}

	// A refusal can pass, as when a clock is set right, and a standby makes no other call that would show it.
	if k.conn.signer.Load().refused.Load() {
		k.conn.Probe(ctx) //nolint:errcheck // KeyErr has the result
	}

	key := k.conn.Key()
	left := time.Until(key.Expires)

	switch {
	case key.Expires.IsZero() || left > ExpiryWarning:
	case left <= 0 && (k.warned.Before(key.Expires) || time.Since(k.warned) > warnInterval):
		k.warned = time.Now()
		k.logger.Error("the key has expired; all that it manages stands as it is", zap.Error(k.conn.Expired()))
	case time.Since(k.warned) > warnInterval:
		k.warned = time.Now()
		k.logger.Warn("the key expires soon: "+RenewAdvice(key), zap.String("account", key.Name), zap.Time("expires", key.Expires))
	}

	if left > 0 {
		return min(left, rereadInterval)
	}

	return rereadInterval
}

func (k *keyKeeper) reload(ctx context.Context) error {
	current := k.conn.Key()

	key, err := omnikey.Load(k.path)
	if err != nil || key == current {
		return err
	}

	currentID, _ := current.ProviderID()

	switch id, _ := key.ProviderID(); {
	case id != currentID:
		return fmt.Errorf("it holds a key of %s, not of %s: restart to change the account", key.Name, current.Name)
	case !key.Expires.IsZero() && time.Now().After(key.Expires):
		return fmt.Errorf("its key has expired: %s", RenewAdvice(key))
	case k.conn.refuses(ctx, key):
		return fmt.Errorf("it is tried again each minute, as Omni does not accept its key: check that it is for this Omni, or %s", RenewAdvice(key))
	}

	k.conn.SetKey(key)
	k.warned = time.Time{}
	k.logger.Info("key reloaded", zap.String("account", key.Name), zap.Time("expires", key.Expires))

	return nil
}
