// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kube

import (
	"cmp"
	"context"
	"fmt"

	"go.uber.org/zap"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	typedauthorizationv1 "k8s.io/client-go/kubernetes/typed/authorization/v1"
	typedcoordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"
)

// Inspector is a Client with the further calls of the commands that look once and end. `run` makes none of them.
type Inspector struct {
	*Client

	Leases Objects[*coordinationv1.Lease]

	reviews typedauthorizationv1.SelfSubjectAccessReviewInterface
	host    string
}

// NewInspector connects to a cluster.
func NewInspector(config *rest.Config, namespace string) (*Inspector, error) {
	if err := checkCredentials(config); err != nil {
		return nil, err
	}

	config = rest.CopyConfig(config)
	config.UserAgent, config.QPS = component, -1

	client, err := NewClient(config, namespace, false, zap.NewNop())
	if err != nil {
		return nil, err
	}

	authorization, authorizationErr := typedauthorizationv1.NewForConfig(config)
	coordination, coordinationErr := typedcoordinationv1.NewForConfig(config)

	if err = cmp.Or(authorizationErr, coordinationErr); err != nil {
		return nil, fmt.Errorf("failed to create the Kubernetes client: %w", err)
	}

	return &Inspector{
		Client:  client,
		Leases:  Objects[*coordinationv1.Lease]{api: coordination.Leases(namespace), kind: "Lease", log: client.log},
		reviews: authorization.SelfSubjectAccessReviews(),
		host:    config.Host,
	}, nil
}

// Host returns the API server's URL.
func (i *Inspector) Host() string {
	return i.host
}

// Allowed asks the API server whether these credentials may use a verb of a permission. It stores nothing.
func (i *Inspector) Allowed(ctx context.Context, permission Permission, verb, name string) (bool, error) {
	attributes := &authorizationv1.ResourceAttributes{Group: permission.Group, Resource: permission.Resource, Verb: verb, Name: name}
	if !permission.ClusterWide {
		attributes.Namespace = i.namespace
	}

	review, err := i.reviews.Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: attributes},
	}, metav1.CreateOptions{})
	if err != nil {
		return false, err
	}

	return review.Status.Allowed, nil
}

// NamespaceMissing reports whether the API server says that the namespace does not exist. Credentials that may not ask get false.
func (i *Inspector) NamespaceMissing(ctx context.Context) bool {
	_, err := i.core.Namespaces().Get(ctx, i.namespace, metav1.GetOptions{})

	return isMissing(err, i.namespace)
}

// ListServices returns the Services that match a label selector, by name.
func (i *Inspector) ListServices(ctx context.Context, selector string) ([]*corev1.Service, error) {
	return listAll[*corev1.Service](ctx, i.core.Services(i.namespace), metav1.ListOptions{LabelSelector: selector})
}

// ListSlices returns the EndpointSlices that match a label selector, by name.
func (i *Inspector) ListSlices(ctx context.Context, selector string) ([]*discoveryv1.EndpointSlice, error) {
	return listAll[*discoveryv1.EndpointSlice](ctx, i.discovery.EndpointSlices(i.namespace), metav1.ListOptions{LabelSelector: selector})
}

// RunningPods returns the pods that run, by name.
func (i *Inspector) RunningPods(ctx context.Context) ([]*corev1.Pod, error) {
	return listAll[*corev1.Pod](ctx, i.core.Pods(i.namespace), metav1.ListOptions{FieldSelector: "status.phase=Running"})
}

func listAll[T Object, L runtime.Object](ctx context.Context, api listWatcher[L], options metav1.ListOptions) ([]T, error) {
	var all []T

	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return api.List(ctx, options)
	})

	err := pages.EachListItem(ctx, options, func(item runtime.Object) error {
		all = append(all, item.(T)) //nolint:errcheck,forcetypeassert // the list holds only T

		return nil
	})

	return byName(all), err
}
