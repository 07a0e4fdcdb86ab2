// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package flags

import (
	"context"
	"errors"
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
func (f *Log) Logger() (*zap.Logger, error) {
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

	klog.SetLogger(zapr.NewLogger(zap.New(withoutCancellations{logger.Core()}).Named("client-go")))

	return logger, nil
}

// withoutCancellations drops the errors that client-go logs for the calls which a clean stop cuts short.
type withoutCancellations struct {
	zapcore.Core
}

func (c withoutCancellations) With(fields []zapcore.Field) zapcore.Core {
	return withoutCancellations{c.Core.With(fields)}
}

func (c withoutCancellations) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !c.Enabled(entry.Level) {
		return checked
	}

	return checked.AddCore(entry, c)
}

func (c withoutCancellations) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	for _, field := range fields {
		if err, ok := field.Interface.(error); ok && errors.Is(err, context.Canceled) {
			return nil
		}
	}

	return c.Core.Write(entry, fields)
}
