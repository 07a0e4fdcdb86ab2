// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package faults_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

func isForeign(name string) bool {
	return strings.HasPrefix(name, foreignPrefix) || name == bystanderName
}

func machineOfService(name string) string {
	return machineID.FindString(name)
}

func shortPath(r *http.Request) string {
	if _, rest, ok := strings.Cut(r.URL.Path, "/namespaces/"); ok {
		_, rest, _ = strings.Cut(rest, "/")

		return rest
	}

	return r.URL.Path
}

type senderKey struct{}

// detach returns a request that no longer depends on its sender being alive.
func detach(r *http.Request) (*http.Request, error) {
	r = r.WithContext(context.WithoutCancel(r.Context()))

	if r.Body == nil {
		return r, nil
	}

	body, err := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))

	return r, err
}

// watchServices shows the checker all writes, and the reads of single Services. Those of an instance have a sender.
func (c *checker) watchServices(next http.RoundTripper) http.RoundTripper {
	return transport(func(r *http.Request) (*http.Response, error) {
		if r.URL.Query().Has("dryRun") || (r.Method == http.MethodGet && path.Base(path.Dir(r.URL.Path)) != "services") {
			return next.RoundTrip(r)
		}

		from, ours := r.Context().Value(senderKey{}).(sender)
		if ours && r.Method != http.MethodGet {
			c.checkRequest(from, r)
		}

		sent := time.Now()

		response, err := next.RoundTrip(r)
		if err != nil {
			return nil, err
		}

		body, err := io.ReadAll(response.Body)
		if err = errors.Join(err, response.Body.Close()); err != nil {
			return nil, err
		}

		response.Body = io.NopCloser(bytes.NewReader(body))

		object, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
		if err != nil && response.StatusCode >= http.StatusMultipleChoices { // an API server that is starting
			return response, nil
		} else if err != nil {
			return nil, err
		}

		c.mu.Lock()
		defer c.mu.Unlock()

		if refusal, ok := object.(*metav1.Status); ok && response.StatusCode >= http.StatusMultipleChoices {
			c.observeRefusal(r, refusal, sent)

			return response, nil
		}

		service, isService := object.(*corev1.Service)
		if isService {
			c.followService(service, sent)
		}

		if r.Method == http.MethodGet {
			return response, nil
		}

		if ours {
			c.writes++
		}

		if named, ok := object.(metav1.Object); ok && ours && r.Method != http.MethodDelete {
			c.countWrite(from, fmt.Sprintf("%T %s", object, named.GetName()), objectBurst)
		}

		if isService && ours && r.Method == http.MethodDelete {
			c.followDeletion(from, service, sent)
		}

		if isService {
			c.observeService(from, r, service)
		}

		return response, nil
	})
}

func (c *checker) observeRefusal(r *http.Request, refusal *metav1.Status, sent time.Time) {
	switch {
	case r.Method == http.MethodGet && refusal.Reason == metav1.StatusReasonNotFound:
		c.followAbsence(path.Base(r.URL.Path), sent)
	case strings.Contains(refusal.Message, "spec.clusterIPs"):
		c.noteLocked("refused: %s", refusal.Message)
		c.machine(machineOfService(refusal.Message)).refusedIP = true
	}
}

func (c *checker) checkRequest(from sender, r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()

	switch name := path.Base(r.URL.Path); {
	case isForeign(name):
		c.violateLocked("%s sent %s to the foreign Service %s", from.name, r.Method, name)
	case r.Method == http.MethodDelete && c.isInUse(name):
		c.violateLocked("%s deleted %s of a set that has machines", from.name, shortPath(r))
	}
}

func versionOf(service *corev1.Service) uint64 {
	version, _ := strconv.ParseUint(service.ResourceVersion, 10, 64) //nolint:errcheck // With etcd it is a number.

	return version
}

func (c *checker) observeService(from sender, r *http.Request, service *corev1.Service) {
	id, by := machineOfService(service.Name), cmp.Or(from.name, "others")

	c.noteLocked("%s of Service %s by %s: v%s %s %s ports=%v open=%t ingress=%v deleting=%t finalizers=%d annotated=%t", r.Method, service.Name, by, service.ResourceVersion,
		service.Spec.Type, service.Spec.ClusterIP, portsOf(service), leadsTo(service, resources.KubeSpanPort), ingressOf(service),
		service.DeletionTimestamp != nil, len(service.Finalizers), service.Annotations[resources.AnnotationClaim] != "")

	if from.process != nil && r.Method == http.MethodPost {
		if c.machine(id).releasing {
			c.machine(id).lateCreator, c.machine(id).createdLate = from.process, time.Now()
		}

		c.observeAPIServiceCreation(from, service.Name)
	}

	if slices.ContainsFunc(service.Finalizers, func(name string) bool { return name != loadBalancerMark }) {
		c.violateLocked("the Service %s has a finalizer of ours", service.Name)
	}

	switch since, marked := c.marked[service.UID]; {
	case !marked && service.Annotations[loadBalancerMark] != "":
		c.marked[service.UID] = versionOf(service)
	case marked && service.Annotations[loadBalancerMark] == "" && versionOf(service) > since:
		c.violateLocked("the Service %s lost the load balancer's annotation", service.Name)
	}

	old := c.services[service.Name]

	c.noteEndpoints(old)
	c.noteEndpoints(service)

	// Replies can overtake each other, so a Service that is gone leaves its version behind.
	if len(service.Finalizers) == 0 && (r.Method == http.MethodDelete || service.DeletionTimestamp != nil) {
		service.Spec.Ports = nil
	}

	if old == nil || versionOf(service) >= versionOf(old) {
		c.services[service.Name] = service
	}
}

func (c *checker) noteEndpoints(service *corev1.Service) {
	for _, endpoint := range endpointsOf(service) {
		if c.lastSeen[endpoint] == nil {
			c.lastSeen[endpoint] = map[string]time.Time{}
		}

		c.lastSeen[endpoint][machineOfService(service.Name)] = time.Now()
	}
}

// ledElsewhere reports whether the endpoint has been that of another machine's Service at any time since the given one.
func (c *checker) ledElsewhere(id string, endpoint netip.AddrPort, since time.Time) bool {
	for _, service := range c.services {
		c.noteEndpoints(service)
	}

	for _, key := range []netip.AddrPort{endpoint, onNodes(endpoint.Port())} {
		for other, last := range c.lastSeen[key] {
			if other != id && last.After(since) {
				return true
			}
		}
	}

	return false
}

// checkServiceGone is called when a dead machine's claim has gone, with the Service that the API server had just before.
func (c *checker) checkServiceGone(id string, port uint16, service *corev1.Service) {
	c.mu.Lock()
	defer c.mu.Unlock()

	if m := c.machine(id); (m.port == port || slices.Contains(m.earlierPorts, port)) && slices.Contains(portsOf(service), port) {
		c.suspect(func() bool { return m.lateCreator != nil }, "the port %d of %s was freed while its Service had it", port, id)
	}
}

// portsOf returns the ports at which a Service is reached from outside.
func portsOf(service *corev1.Service) (ports []uint16) {
	for _, port := range service.Spec.Ports {
		if port.NodePort != 0 {
			ports = append(ports, uint16(port.NodePort))
		}

		if service.Spec.Type == corev1.ServiceTypeLoadBalancer {
			ports = append(ports, uint16(port.Port))
		}
	}

	return ports
}

// endpointsOf returns all that leads to a Service, which may be nil.
func endpointsOf(service *corev1.Service) (endpoints []netip.AddrPort) {
	if service == nil {
		return nil
	}

	for _, port := range service.Spec.Ports {
		if port.NodePort != 0 {
			endpoints = append(endpoints, onNodes(uint16(port.NodePort)))
		}

		for _, host := range []string{service.Spec.ClusterIP, ingressOf(service)} {
			if address, err := netip.ParseAddr(host); err == nil {
				endpoints = append(endpoints, netip.AddrPortFrom(address, uint16(port.Port)))
			}
		}
	}

	return endpoints
}

func onNodes(port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.Addr{}, port)
}

func ingressOf(service *corev1.Service) string {
	if len(service.Status.LoadBalancer.Ingress) == 0 {
		return ""
	}

	return service.Status.LoadBalancer.Ingress[0].IP
}
