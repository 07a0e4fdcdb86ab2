// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package kubeserver runs a real etcd and kube-apiserver on loopback, for the tests and the demo.
package kubeserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver/process"
)

const (
	// readyTimeout is generous because a start that takes four seconds on an idle machine can take a minute on a loaded one.
	readyTimeout = 3 * time.Minute
	pollInterval = 100 * time.Millisecond

	serviceRangeIPv4 = "10.96.0.0/16"
	serviceRangeIPv6 = "fd00:10:96::/112"
)

// Options configure a Server. The zero value is an IPv4 cluster with a /16 for Services, and no controllers.
type Options struct {
	// ServiceRanges are the ranges of cluster IPs, the primary family first. They beat DualStack.
	ServiceRanges []netip.Prefix
	// APIServerArgs are added to kube-apiserver's own, e.g. --service-node-port-range=30000-30002.
	APIServerArgs []string
	// DualStack adds an IPv6 range to the default one.
	DualStack bool
	// ControllerManager also runs kube-controller-manager, with the endpointslice and resourcequota controllers.
	ControllerManager bool
}

// Server is a running control plane. It has no nodes, and needs no ServiceAccount for a Pod object.
type Server struct {
	client     kubernetes.Interface
	config     *rest.Config
	dir        string
	kubeconfig string

	apiServerArgs []string
	portLocks     []io.Closer

	etcd, controllerManager *process.Process

	apiServerMu sync.Mutex
	apiServer   *process.Process
}

// Start returns once the API server is ready. The context bounds only the start: the servers run until Stop.
func Start(ctx context.Context, options Options) (*Server, error) {
	dir, err := os.MkdirTemp("", "kubeserver-")
	if err != nil {
		return nil, err
	}

	s := &Server{dir: dir}

	if err = s.start(ctx, options); err != nil {
		return nil, errors.Join(err, s.Stop())
	}

	return s, nil
}

// RESTConfig returns a new copy of the administrator's client configuration, without a rate limit.
func (s *Server) RESTConfig() *rest.Config { return rest.CopyConfig(s.config) }

// Client returns the administrator's client.
func (s *Server) Client() kubernetes.Interface { return s.client }

// Kubeconfig returns the path of the administrator's kubeconfig file.
func (s *Server) Kubeconfig() string { return s.kubeconfig }

// StopAPIServer kills the API server, as an outage would. Its address stays reserved, and etcd keeps the data.
func (s *Server) StopAPIServer() {
	s.apiServerMu.Lock()
	defer s.apiServerMu.Unlock()

	s.apiServer.Stop()
	s.apiServer = nil
}

// StartAPIServer starts the API server again, on the same address and with the same credentials, and waits until it is ready.
func (s *Server) StartAPIServer(ctx context.Context) error {
	s.apiServerMu.Lock()
	defer s.apiServerMu.Unlock()

	if s.apiServer != nil {
		return errors.New("kube-apiserver is already running")
	}

	apiServer, err := s.run("kube-apiserver", s.apiServerArgs...)
	if err != nil {
		return err
	}

	if err = s.awaitReady(ctx, apiServer); err != nil {
		apiServer.Stop()

		return err
	}

	s.apiServer = apiServer

	return nil
}

// Stop ends the servers and removes their files.
func (s *Server) Stop() error {
	s.controllerManager.Stop()
	s.StopAPIServer()
	s.etcd.Stop()

	for _, lock := range s.portLocks {
		lock.Close() //nolint:errcheck // nothing was written to it
	}

	return os.RemoveAll(s.dir)
}

func (s *Server) start(ctx context.Context, options Options) error {
	etcdURL, err := s.startEtcd()
	if err != nil {
		return err
	}

	address, err := s.reservePort()
	if err != nil {
		return err
	}

	if err = s.writeCredentials(address); err != nil {
		return fmt.Errorf("write the API server's credentials: %w", err)
	}

	s.apiServerArgs = append([]string{
		"--etcd-servers=" + etcdURL,
		"--bind-address=" + address.Addr().String(),
		fmt.Sprintf("--secure-port=%d", address.Port()),
		"--tls-cert-file=" + s.path(certFile),
		"--tls-private-key-file=" + s.path(keyFile),
		"--token-auth-file=" + s.path(tokenFile),
		"--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + s.path(signingKeyFile),
		"--service-account-signing-key-file=" + s.path(signingKeyFile),
		"--service-cluster-ip-range=" + options.serviceRanges(),
		"--disable-admission-plugins=ServiceAccount",
		// A loopback address may not be advertised. This one is never dialed, as no reconciler publishes it.
		"--advertise-address=" + options.advertiseAddress(),
		"--endpoint-reconciler-type=none",
	}, options.APIServerArgs...)

	if err = s.StartAPIServer(ctx); err != nil {
		return err
	}

	if options.ControllerManager {
		s.controllerManager, err = s.run("kube-controller-manager",
			"--kubeconfig="+s.kubeconfig,
			"--leader-elect=false",
			"--secure-port=0",
			"--controllers=endpointslice-controller,resourcequota-controller",
		)
	}

	return err
}

func (s *Server) startEtcd() (string, error) {
	client, err := s.reservePort()
	if err != nil {
		return "", err
	}

	peer, err := s.reservePort()
	if err != nil {
		return "", err
	}

	clientURL, peerURL := "http://"+client.String(), "http://"+peer.String()

	s.etcd, err = s.run("etcd",
		"--data-dir="+s.path("etcd"),
		"--listen-client-urls="+clientURL,
		"--advertise-client-urls="+clientURL,
		"--listen-peer-urls="+peerURL,
		"--initial-advertise-peer-urls="+peerURL,
		"--initial-cluster=default="+peerURL,
		"--unsafe-no-fsync",
	)

	return clientURL, err
}

func (s *Server) run(name string, args ...string) (*process.Process, error) {
	binary, err := process.Find(name)
	if err != nil {
		return nil, err
	}

	return process.Start(exec.Command(binary, args...), s.path(name+".log")) //nolint:noctx // it runs until Stop
}

func (s *Server) awaitReady(ctx context.Context, apiServer *process.Process) error {
	err := poll(ctx, func(ctx context.Context) error {
		if err := errors.Join(s.etcd.Err(), apiServer.Err()); err != nil {
			return permanentError{err}
		}

		if err := s.client.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error(); err != nil {
			return err
		}

		// The default namespace is made in the background, at times after the server calls itself ready.
		_, err := s.client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{})

		return err
	})
	if err != nil {
		return fmt.Errorf("kube-apiserver did not become ready: %w", err)
	}

	return nil
}

func (s *Server) path(name string) string { return filepath.Join(s.dir, name) }

func (o Options) serviceRanges() string {
	if len(o.ServiceRanges) == 0 {
		if o.DualStack {
			return serviceRangeIPv4 + "," + serviceRangeIPv6
		}

		return serviceRangeIPv4
	}

	ranges := make([]string, 0, len(o.ServiceRanges))

	for _, prefix := range o.ServiceRanges {
		ranges = append(ranges, prefix.String())
	}

	return strings.Join(ranges, ",")
}

// advertiseAddress is a documentation address of the primary family.
func (o Options) advertiseAddress() string {
	if len(o.ServiceRanges) > 0 && o.ServiceRanges[0].Addr().Is6() {
		return "2001:db8::1"
	}

	return "192.0.2.1"
}
