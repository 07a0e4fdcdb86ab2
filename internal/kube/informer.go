// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kube

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"

	"github.com/siderolabs/gen/ensure"
	"github.com/siderolabs/gen/xslices"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

const index = "keys"

var errNoAnswer = errors.New("the API server did not answer")

type listWatcher[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

type informerOptions[T Object] struct {
	// trim drops what we never read, to save memory.
	trim func(T)
	// onChange gets the zero T as old for an object that is new, and as current for one that is gone.
	onChange func(old, current T)
	// onHealth is called when the result of err may have changed.
	onHealth func()
	// without makes the informer optional, and is called when the API server forbids it. Nobody waits for its first list, so onChange gets that too.
	without func()
	// keys returns those under which find finds an object.
	keys          func(T) []string
	kind          string
	labelSelector string
	fieldSelector string
}

// informer is a typed client-go informer that knows whether it reaches the API server, which client-go keeps to itself.
type informer[T Object] struct {
	shared  cache.SharedIndexInformer
	lastErr atomic.Pointer[error]
}

//nolint:errcheck,forcetypeassert // the informer holds only T
func newInformer[T Object, L runtime.Object](api listWatcher[L], example T, opts informerOptions[T]) *informer[T] {
	i := &informer[T]{}
	i.lastErr.Store(new(error))

	record := func(err error) {
		if err != nil {
			err = fmt.Errorf("failed to watch %s: %w", opts.kind, err)
		}

		i.lastErr.Store(&err)
		opts.onHealth()
	}

	indexers := cache.Indexers{}

	if opts.keys != nil {
		indexers[index] = func(obj any) ([]string, error) { return opts.keys(obj.(T)), nil }
	}

	i.shared = cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.LabelSelector, options.FieldSelector = opts.labelSelector, opts.fieldSelector

			list, err := api.List(ctx, options)
			record(err)

			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.LabelSelector, options.FieldSelector = opts.labelSelector, opts.fieldSelector

			stream, err := api.Watch(ctx, options)

			// When the server hangs up or times out, client-go returns no error and a watch that has ended.
			if reflect.TypeOf(stream) == reflect.TypeOf(watch.NewEmptyWatch()) {
				record(errNoAnswer)

				return stream, nil
			}

			// A server without streamed lists refuses the first try, and the informer then asks for a plain list.
			if options.SendInitialEvents == nil || !IsRefusal(err) {
				record(err)
			}

			return stream, err
		},
	}, example, 0, indexers)

	// These three fail only on an informer that has been started.
	ensure.NoError(i.shared.SetTransform(func(obj any) (any, error) {
		if typed, ok := obj.(T); ok {
			typed.SetManagedFields(nil)

			if opts.trim != nil {
				opts.trim(typed)
			}
		}

		return obj, nil
	}))

	ensure.NoError(i.shared.SetWatchErrorHandlerWithContext(func(ctx context.Context, reflector *cache.Reflector, err error) {
		if opts.without != nil && apierrors.IsForbidden(err) {
			opts.without()
		} else {
			cache.DefaultWatchErrorHandler(ctx, reflector, err)
		}
	}))

	var none T

	ensure.Value(i.shared.AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(obj any, initial bool) {
			if !initial || opts.without != nil {
				opts.onChange(none, obj.(T))
			}
		},
		UpdateFunc: func(old, current any) { opts.onChange(old.(T), current.(T)) },
		DeleteFunc: func(obj any) {
			if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
				obj = tombstone.Obj
			}

			if old, ok := obj.(T); ok {
				opts.onChange(old, none)
			}
		},
	}))

	return i
}

// err returns the error of the last attempt to list or watch.
func (i *informer[T]) err() error {
	return *i.lastErr.Load()
}

func (i *informer[T]) get(namespace, name string) T {
	obj, _, _ := i.shared.GetStore().GetByKey(namespace + "/" + name) //nolint:errcheck // this store never fails
	found, _ := obj.(T)                                               //nolint:errcheck // nil where there is none

	return found
}

func (i *informer[T]) list() []T {
	return typedList[T](i.shared.GetStore().List())
}

// find returns the objects that have the key, by name.
func (i *informer[T]) find(key string) []T {
	return byName(typedList[T](ensure.Value(i.shared.GetIndexer().ByIndex(index, key))))
}

func typedList[T Object](objs []any) []T {
	return xslices.Map(objs, func(obj any) T { return obj.(T) }) //nolint:errcheck,forcetypeassert // the informer holds only T
}
