// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kube

import (
	"context"
	"fmt"
	"net/http"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"
)

// Allowed asks the API server whether these credentials may use a verb of a permission. It stores nothing.
func (c *Client) Allowed(ctx context.Context, permission Permission, verb, name string) (bool, error) {
	attributes := &authorizationv1.ResourceAttributes{Group: permission.Group, Resource: permission.Resource, Verb: verb, Name: name}
	if !permission.ClusterWide {
		attributes.Namespace = c.Namespace
	}

	review, err := c.reviews.Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: attributes},
	}, metav1.CreateOptions{})
	if err != nil {
		return false, err
	}

	return review.Status.Allowed, nil
}

// TryService has the API server validate and admit a new Service, and store nothing.
func (c *Client) TryService(ctx context.Context, service *corev1.Service) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	_, err := c.core.Services(c.Namespace).Create(ctx, service, metav1.CreateOptions{FieldManager: component, DryRun: []string{metav1.DryRunAll}})

	return err
}

// TryNextService tries one that is to replace another, which still has the name and a share of the quota. Read-only credentials learn nothing.
func (c *Client) TryNextService(ctx context.Context, service *corev1.Service) error {
	if err := c.TryService(ctx, service); !apierrors.IsAlreadyExists(err) && !apierrors.IsForbidden(err) {
		return err
	}

	return nil
}

// NetworkPolicies returns those of the namespace, by name.
func (c *Client) NetworkPolicies(ctx context.Context) ([]*networkingv1.NetworkPolicy, error) {
	return listAll[*networkingv1.NetworkPolicy](ctx, c.policies, metav1.ListOptions{})
}

// NamespaceMissing reports whether the API server says that the namespace does not exist. Credentials that may not ask get false.
func (c *Client) NamespaceMissing(ctx context.Context) bool {
	_, err := c.core.Namespaces().Get(ctx, c.Namespace, metav1.GetOptions{})

	return isMissing(err, c.Namespace)
}

// ListSlices returns the EndpointSlices that match a label selector, by name.
func (c *Client) ListSlices(ctx context.Context, selector string) ([]*discoveryv1.EndpointSlice, error) {
	return listAll[*discoveryv1.EndpointSlice](ctx, c.discovery.EndpointSlices(c.Namespace), metav1.ListOptions{LabelSelector: selector})
}

// RunningPods returns the pods that run, by name.
func (c *Client) RunningPods(ctx context.Context) ([]*corev1.Pod, error) {
	return listAll[*corev1.Pod](ctx, c.core.Pods(c.Namespace), metav1.ListOptions{FieldSelector: "status.phase=Running"})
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

// CheckCredentials has a kubeconfig's plugin or auth provider sign a request that is never sent, so that its failure is not taken for the server's.
func CheckCredentials(config *rest.Config) error {
	config = rest.CopyConfig(config)
	config.WrapTransport = nil

	signer, err := rest.HTTPWrappersForConfig(config, nowhere{})
	if err == nil {
		_, err = signer.RoundTrip(&http.Request{Header: http.Header{}}) //nolint:bodyclose // it has none
	}

	if err != nil {
		return fmt.Errorf("the kubeconfig's user cannot log in: %w. Log in again, so that kubectl works with this kubeconfig", err)
	}

	return nil
}

type nowhere struct{}

func (nowhere) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}
