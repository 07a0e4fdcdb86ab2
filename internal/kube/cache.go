// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kube

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// CacheOptions say which Services a Cache follows, and whom it tells.
type CacheOptions struct {
	// Ports returns the ports under which ServicesOnPort finds a Service. It may be nil.
	Ports func(*corev1.Service) []uint16
	// OnService is called when a Service, one of its EndpointSlices or one of its warning Events changes.
	// The old Service is nil for a new one, and the current one for one that is gone.
	OnService func(old, current *corev1.Service)
	// OnNodes is called when what Nodes returns has changed.
	OnNodes func()
	// OnHealth is called when what Err returns may have changed.
	OnHealth func()
	// Label is the label that the Services have, with any value. Others' Services never reach this process.
	Label string
}

// keys returns a Service's ports, and its label's value unless it is ours, which are found by name.
func (o CacheOptions) keys(service *corev1.Service) []string {
	var keys []string

	if o.Ports != nil {
		keys = xslices.Map(o.Ports(service), portKey)
	}

	if _, ours := service.Labels[resources.LabelOwner]; !ours {
		keys = append(keys, service.Labels[o.Label])
	}

	return keys
}

// Cache follows labelled Services, with their EndpointSlices and warning Events. What it returns must not be changed.
type Cache struct {
	services  *informer[*corev1.Service]
	slices    *informer[*discoveryv1.EndpointSlice]
	events    *informer[*corev1.Event]
	nodes     *informer[*corev1.Node]
	wantNodes func()
	needNodes chan struct{}
	opts      CacheOptions
	namespace string
}

// NewCache prepares a cache. It is empty until Run has synced it.
func (c *Client) NewCache(opts CacheOptions) *Cache {
	k := &Cache{opts: opts, namespace: c.Namespace, needNodes: make(chan struct{})}
	k.wantNodes = sync.OnceFunc(func() { close(k.needNodes) })

	k.services = newInformer(c.core.Services(c.Namespace), &corev1.Service{}, informerOptions[*corev1.Service]{
		kind: "Services", labelSelector: opts.Label, onChange: opts.OnService, onHealth: opts.OnHealth, keys: opts.keys,
	})

	// Kubernetes copies a Service's labels to its EndpointSlices.
	k.slices = newInformer(c.discovery.EndpointSlices(c.Namespace), &discoveryv1.EndpointSlice{}, informerOptions[*discoveryv1.EndpointSlice]{
		kind: "EndpointSlices", labelSelector: opts.Label, onHealth: opts.OnHealth,
		keys: func(slice *discoveryv1.EndpointSlice) []string {
			return []string{slice.Labels[discoveryv1.LabelServiceName]}
		},
		onChange: func(old, current *discoveryv1.EndpointSlice) {
			k.touch(cmp.Or(old, current).Labels[discoveryv1.LabelServiceName])
		},
	})

	k.events = newInformer(c.core.Events(c.Namespace), &corev1.Event{}, informerOptions[*corev1.Event]{
		kind: "Events", onHealth: func() {},
		// The API server's repair loops warn of new Services that are sound, which would pass for the load balancer's words.
		fieldSelector: "involvedObject.kind=Service,type=Warning,source!=ipallocator-repair-controller,source!=portallocator-repair-controller,source!=" + component,
		without: sync.OnceFunc(func() {
			c.log.Warn("cannot list Events, so a status will not quote the load balancer; allow this process to list and watch them")
		}),
		keys:     func(event *corev1.Event) []string { return []string{string(event.InvolvedObject.UID)} },
		onChange: func(old, current *corev1.Event) { k.touch(cmp.Or(old, current).InvolvedObject.Name) },
	})

	k.nodes = newInformer(c.core.Nodes(), &corev1.Node{}, informerOptions[*corev1.Node]{
		kind: "Nodes", trim: trimNode, onHealth: opts.OnNodes,
		onChange: func(old, current *corev1.Node) {
			if old == nil || current == nil || !sameNode(old, current) {
				opts.OnNodes()
			}
		},
	})

	return k
}

func (k *Cache) touch(name string) {
	if service := k.Service(name); service != nil {
		k.opts.OnService(service, service)
	}
}

// Run follows the cluster until the context ends.
func (k *Cache) Run(ctx context.Context) {
	var wg sync.WaitGroup

	defer wg.Wait()

	for _, shared := range []cache.SharedIndexInformer{k.services.shared, k.slices.shared, k.events.shared} {
		wg.Go(func() { shared.RunWithContext(ctx) })
	}

	// Nodes are cluster-wide and need their own RBAC rule, so they are not watched until somebody asks.
	select {
	case <-ctx.Done():
		return
	case <-k.needNodes:
	}

	wg.Go(func() { k.nodes.shared.RunWithContext(ctx) })

	if cache.WaitFor(ctx, "", k.nodes.shared.HasSyncedChecker()) {
		k.opts.OnNodes()
	}
}

// WaitForSync waits for the first complete lists, and reports false if the context ended first.
func (k *Cache) WaitForSync(ctx context.Context) bool {
	return cache.WaitFor(ctx, "", k.services.shared.HasSyncedChecker(), k.slices.shared.HasSyncedChecker())
}

// Err says why the cache may be out of date. Events do not count: they only add words to a status.
func (k *Cache) Err() error {
	return cmp.Or(k.services.err(), k.slices.err())
}

// Service returns nil if there is no labelled Service of that name.
func (k *Cache) Service(name string) *corev1.Service {
	return k.services.get(k.namespace, name)
}

// Services returns all labelled Services.
func (k *Cache) Services() []*corev1.Service {
	return k.services.list()
}

// ForeignServices returns the Services without an owner label whose label has the value, by name.
func (k *Cache) ForeignServices(value string) []*corev1.Service {
	return k.services.find(value)
}

// ServicesOnPort returns the Services that use a port, by name.
func (k *Cache) ServicesOnPort(port uint16) []*corev1.Service {
	return k.services.find(portKey(port))
}

// Slices returns the EndpointSlices of a Service, by name.
func (k *Cache) Slices(service string) []*discoveryv1.EndpointSlice {
	return k.slices.find(service)
}

// Warning returns the latest warning Event that somebody else has put on the Service.
func (k *Cache) Warning(service *corev1.Service) string {
	events := k.events.find(string(service.UID))
	if len(events) == 0 {
		return ""
	}

	latest := slices.MaxFunc(events, func(a, b *corev1.Event) int { return lastSeen(a).Compare(lastSeen(b)) })

	return latest.Reason + ": " + latest.Message
}

// Nodes returns all nodes, with only their labels, addresses and readiness. OnNodes is called once they are listed.
func (k *Cache) Nodes() (nodes []*corev1.Node, listed bool, err error) {
	k.wantNodes()

	if !k.nodes.shared.HasSynced() {
		return nil, false, k.nodes.err()
	}

	return k.nodes.list(), true, nil
}

func trimNode(node *corev1.Node) {
	trimmed := corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name, Labels: node.Labels, ResourceVersion: node.ResourceVersion},
		Status:     corev1.NodeStatus{Addresses: node.Status.Addresses},
	}

	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			trimmed.Status.Conditions = []corev1.NodeCondition{{Type: condition.Type, Status: condition.Status}}
		}
	}

	*node = trimmed
}

func sameNode(a, b *corev1.Node) bool {
	return maps.Equal(a.Labels, b.Labels) && slices.Equal(a.Status.Addresses, b.Status.Addresses) && slices.Equal(a.Status.Conditions, b.Status.Conditions)
}

func lastSeen(event *corev1.Event) time.Time {
	times := []time.Time{event.CreationTimestamp.Time, event.LastTimestamp.Time, event.EventTime.Time}
	if event.Series != nil {
		times = append(times, event.Series.LastObservedTime.Time)
	}

	return slices.MaxFunc(times, time.Time.Compare)
}

// portKey is no label value, as those have no colon.
func portKey(port uint16) string {
	return ":" + strconv.Itoa(int(port))
}

func byName[T Object](objects []T) []T {
	slices.SortFunc(objects, func(a, b T) int { return strings.Compare(a.GetName(), b.GetName()) })

	return objects
}
