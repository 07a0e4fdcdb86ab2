// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package kube is the only caller of Kubernetes.
package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	typedauthorizationv1 "k8s.io/client-go/kubernetes/typed/authorization/v1"
	typedcoordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	typeddiscoveryv1 "k8s.io/client-go/kubernetes/typed/discovery/v1"
	typednetworkingv1 "k8s.io/client-go/kubernetes/typed/networking/v1"
	"k8s.io/client-go/rest"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// component is our name as a field manager and as the source of Events.
const component = "omni-kubespan"

// callTimeout keeps an API server or a webhook that never answers from holding a worker.
const callTimeout = 15 * time.Second

// Client reads and writes one namespace, without a cache.
type Client struct {
	Services Objects[*corev1.Service]
	Slices   Objects[*discoveryv1.EndpointSlice]
	Leases   Objects[*coordinationv1.Lease]
	// Host is the API server's URL.
	Host      string
	Namespace string

	// Not a Clientset, which would link a client for every API group.
	core      typedcorev1.CoreV1Interface
	discovery typeddiscoveryv1.DiscoveryV1Interface
	reviews   typedauthorizationv1.SelfSubjectAccessReviewInterface
	policies  typednetworkingv1.NetworkPolicyInterface
	http      *http.Client
	log       *writeLog
}

// NewClient connects to a cluster. In a dry run it logs each write in place of making it.
func NewClient(config *rest.Config, namespace string, dryRun bool, logger *zap.Logger) (*Client, error) {
	config = rest.CopyConfig(config)
	config.ContentType = runtime.ContentTypeProtobuf
	config.UserAgent = component

	// The number of workers bounds our load, and the API server has its own fairness; client-go's default allows 5 calls a second.
	if config.QPS == 0 {
		config.QPS = -1
	}

	core, coreErr := typedcorev1.NewForConfig(config)
	discovery, discoveryErr := typeddiscoveryv1.NewForConfig(config)
	authorization, authorizationErr := typedauthorizationv1.NewForConfig(config)
	coordination, coordinationErr := typedcoordinationv1.NewForConfig(config)
	networking, networkingErr := typednetworkingv1.NewForConfig(config)
	plain, plainErr := rest.HTTPClientFor(config)

	if err := cmp.Or(coreErr, discoveryErr, authorizationErr, coordinationErr, networkingErr, plainErr); err != nil {
		return nil, fmt.Errorf("failed to create the Kubernetes client: %w", err)
	}

	log := &writeLog{Logger: logger, dryRun: dryRun}

	return &Client{
		Services:  Objects[*corev1.Service]{api: core.Services(namespace), Kind: "Service", log: log},
		Slices:    Objects[*discoveryv1.EndpointSlice]{api: discovery.EndpointSlices(namespace), Kind: "EndpointSlice", log: log},
		Leases:    Objects[*coordinationv1.Lease]{api: coordination.Leases(namespace), Kind: "Lease", log: log},
		Host:      config.Host,
		Namespace: namespace,
		core:      core,
		discovery: discovery,
		reviews:   authorization.SelfSubjectAccessReviews(),
		policies:  networking.NetworkPolicies(namespace),
		http:      plain,
		log:       log,
	}, nil
}

// Service returns nil if there is no Service of that name.
func (c *Client) Service(ctx context.Context, name string) (*corev1.Service, error) {
	return c.Services.Get(ctx, name)
}

// ForeignServices returns what Cache.ForeignServices would, were it up to date. The value comes from resources.LabelValue.
func (c *Client) ForeignServices(ctx context.Context, value string) ([]*corev1.Service, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	return c.ListServices(ctx, labels.Set{resources.LabelMachineRequest: value}.String()+",!"+resources.LabelOwner)
}

// ListServices returns the Services that match a label selector, by name.
func (c *Client) ListServices(ctx context.Context, selector string) ([]*corev1.Service, error) {
	return listAll[*corev1.Service](ctx, c.core.Services(c.Namespace), metav1.ListOptions{LabelSelector: selector})
}

// RecordEvent puts an Event on a Service. client-go's recorder would need the right to patch Events, and drops them in a burst.
func (c *Client) RecordEvent(ctx context.Context, service *corev1.Service, eventType, reason, message string) error {
	if c.log.dryRun {
		return nil
	}

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	now := metav1.Now()

	_, err := c.core.Events(c.Namespace).Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: fmt.Sprintf("%s.%x", service.Name, now.UnixNano())},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: c.Namespace, Name: service.Name, UID: service.UID},
		Type:           eventType,
		Reason:         reason,
		Message:        message,
		Source:         corev1.EventSource{Component: component},
		FirstTimestamp: now,
		LastTimestamp:  now,
		Count:          1,
	}, metav1.CreateOptions{FieldManager: component})

	return err
}

// Object is a pointer to a Kubernetes object.
type Object interface {
	comparable
	metav1.Object
	runtime.Object
}

type objectAPI[T Object] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Create(context.Context, T, metav1.CreateOptions) (T, error)
	Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error)
	Delete(context.Context, string, metav1.DeleteOptions) error
}

// Objects reads and writes the objects of one kind. Every change is made only if the object is still as it was read.
type Objects[T Object] struct {
	Kind string
	api  objectAPI[T]
	log  *writeLog
}

type writeLog struct {
	*zap.Logger

	// skipped has the last write to each object that a dry run has logged.
	skipped sync.Map
	dryRun  bool
}

// Get returns nil if there is no such object.
func (o Objects[T]) Get(ctx context.Context, name string) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	var none T

	found, err := o.api.Get(ctx, name, metav1.GetOptions{})

	switch {
	case err == nil:
		return found, nil
	case isMissing(err, name):
		return none, nil
	default:
		return none, err
	}
}

// Create creates an object.
func (o Objects[T]) Create(ctx context.Context, desired T) (T, error) {
	if o.skip("create", desired, zap.Reflect("object", desired)) {
		return desired, nil
	}

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	return o.api.Create(ctx, desired, metav1.CreateOptions{FieldManager: component})
}

// Patch sends the difference between two objects, so that fields which this client does not know stay as they are.
func (o Objects[T]) Patch(ctx context.Context, current, desired T) (T, error) {
	patch := mergePatch(current, desired)
	if o.skip("patch", desired, zap.ByteString("patch", patch)) {
		return desired, nil
	}

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	return o.api.Patch(ctx, current.GetName(), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: component})
}

// Delete asks for an object's deletion, and reports whether it is gone. A finalizer can keep it.
func (o Objects[T]) Delete(ctx context.Context, current T) (bool, error) {
	if current.GetDeletionTimestamp() != nil {
		return false, nil
	}

	if o.skip("delete", current) {
		return true, nil
	}

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	err := o.api.Delete(ctx, current.GetName(), metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: new(current.GetUID()), ResourceVersion: new(current.GetResourceVersion())},
	})
	if isMissing(err, current.GetName()) {
		return true, nil
	}

	return err == nil && len(current.GetFinalizers()) == 0, err
}

// skip logs a write, and reports whether to leave it at that.
func (o Objects[T]) skip(verb string, target T, details ...zap.Field) bool {
	fields := []zap.Field{zap.String("type", o.Kind), zap.String("id", target.GetName())}

	if !o.log.dryRun {
		o.log.Debug(verb, fields...)

		return false
	}

	// The write is never seen to be done, so each pass comes to it again.
	write := verb + fmt.Sprint(target)

	if last, _ := o.log.skipped.Swap(o.Kind+"/"+target.GetName(), write); last != write {
		o.log.Info("would "+verb, append(fields, details...)...)
	}

	return true
}

// isMissing tells the API server's own "no such object" from the 404 of a proxy in front of it.
func isMissing(err error, name string) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)

	return ok && apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) &&
		status.ErrStatus.Details != nil && status.ErrStatus.Details.Name == name
}

// IsRace reports whether a write failed because the object has changed since it was read.
func IsRace(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)
}

// IsNodePortTaken reports whether the API server refused a node port that another Service has. Only its message says so.
func IsNodePortTaken(err error) bool {
	return apierrors.IsInvalid(err) && strings.Contains(err.Error(), "port is already allocated")
}

// IsClusterIPRefused reports whether a Service cannot have the cluster IP that it asks for.
func IsClusterIPRefused(err error) bool {
	return apierrors.IsInvalid(err) && (strings.Contains(err.Error(), "spec.clusterIP") || strings.Contains(err.Error(), "spec.ipFamilyPolicy"))
}

// IsRefusal reports whether the API server answered with an error, as against not being reached.
func IsRefusal(err error) bool {
	answered := errors.As(err, new(*apierrors.StatusError))

	return answered && !apierrors.IsUnexpectedServerError(err) && !apierrors.IsServiceUnavailable(err) && !apierrors.IsTimeout(err)
}

// IsUnauthorizedOrThrottled reports whether the API server turned the caller away without looking at the request.
func IsUnauthorizedOrThrottled(err error) bool {
	return apierrors.IsUnauthorized(err) || apierrors.IsTooManyRequests(err) || apierrors.IsServerTimeout(err)
}
