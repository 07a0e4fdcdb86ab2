// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package flags

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/go-logr/zapr"
	"github.com/spf13/pflag"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/klog/v2"
)

// Log says what is logged, and how.
type Log struct {
	level  string
	format string
}

// Register adds the flags to a command.
func (f *Log) Register(flags *pflag.FlagSet) {
	flags.StringVar(&f.level, "log-level", "info", "`level`: debug, info, warn or error")
	flags.StringVar(&f.format, "log-format", "json", "`format`: json or text")
}

// Logger returns the logger, which also takes over client-go's log.
func (f *Log) Logger(ctx context.Context) (*zap.Logger, error) {
	level, err := zapcore.ParseLevel(strings.ToLower(f.level))
	if err != nil {
		return nil, fmt.Errorf("--log-level %q is unknown: use debug, info, warn or error", f.level)
	}

	fields := zap.NewProductionEncoderConfig()
	fields.EncodeTime, fields.EncodeDuration = zapcore.ISO8601TimeEncoder, zapcore.StringDurationEncoder

	var encoder zapcore.Encoder

	switch strings.ToLower(f.format) {
	case "json":
		encoder = zapcore.NewJSONEncoder(fields)
	case "text", "console":
		encoder = zapcore.NewConsoleEncoder(fields)
	default:
		return nil, fmt.Errorf("--log-format %q is unknown: use json or text", f.format)
	}

	logger := zap.New(zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), level))

	// client-go logs an error for each call that a clean stop cuts short.
	untilStop := zap.LevelEnablerFunc(func(of zapcore.Level) bool { return level.Enabled(of) && ctx.Err() == nil })
	klog.SetLogger(zapr.NewLogger(logger.WithOptions(zap.IncreaseLevel(untilStop)).Named("client-go")))

	return logger, nil
}
