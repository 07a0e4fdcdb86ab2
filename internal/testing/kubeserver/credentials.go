// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubeserver

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const (
	certFile       = "tls.crt"
	keyFile        = "tls.key"
	signingKeyFile = "service-accounts.key"
	tokenFile      = "tokens.csv"

	tokenLifeSeconds = 24 * 60 * 60
)

// Permissions are all that a limited user may do, beyond what Kubernetes lets every user do.
type Permissions struct {
	// Namespace must exist. It is where Rules hold, and the kubeconfig's namespace.
	Namespace string
	// Rules hold in Namespace.
	Rules []rbacv1.PolicyRule
	// ClusterRules hold everywhere.
	ClusterRules []rbacv1.PolicyRule
}

// ServiceAccountKubeconfig returns the path of a kubeconfig file with a token of an existing ServiceAccount.
func (s *Server) ServiceAccountKubeconfig(ctx context.Context, namespace, name string) (string, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(tokenLifeSeconds))}}

	token, err := s.client.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, name, request, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("get a token for ServiceAccount %s/%s: %w", namespace, name, err)
	}

	return s.writeKubeconfig(namespace, token.Status.Token)
}

// LimitedKubeconfig makes a new user, and returns the path of its kubeconfig file once its permissions are in force.
func (s *Server) LimitedKubeconfig(ctx context.Context, permissions Permissions) (string, error) {
	namespace, rbac, create := permissions.Namespace, s.client.RbacV1(), metav1.CreateOptions{}
	meta := metav1.ObjectMeta{Name: "limited-" + strings.ToLower(rand.Text())}
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: meta.Name}}

	// No server knows this verb. Once it is allowed, the authorizer's caches have both the role and its binding.
	const localMark, clusterMark = "mark-local", "mark-cluster"

	marked := func(rules []rbacv1.PolicyRule, mark string) []rbacv1.PolicyRule {
		return append(slices.Clone(rules), rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"marks"}, Verbs: []string{mark}})
	}

	if err := errors.Join(
		errorOf(s.client.CoreV1().ServiceAccounts(namespace).Create(ctx, &corev1.ServiceAccount{ObjectMeta: meta}, create)),
		errorOf(rbac.Roles(namespace).Create(ctx, &rbacv1.Role{ObjectMeta: meta, Rules: marked(permissions.Rules, localMark)}, create)),
		errorOf(rbac.ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: marked(permissions.ClusterRules, clusterMark)}, create)),
		errorOf(rbac.RoleBindings(namespace).Create(ctx, &rbacv1.RoleBinding{
			ObjectMeta: meta, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: meta.Name},
		}, create)),
		errorOf(rbac.ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
			ObjectMeta: meta, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name},
		}, create)),
	); err != nil {
		return "", fmt.Errorf("create a limited user: %w", err)
	}

	user := "system:serviceaccount:" + namespace + ":" + meta.Name

	for _, mark := range []string{localMark, clusterMark} {
		if err := s.awaitAllowed(ctx, user, authorizationv1.ResourceAttributes{Namespace: namespace, Resource: "marks", Verb: mark}); err != nil {
			return "", err
		}
	}

	return s.ServiceAccountKubeconfig(ctx, namespace, meta.Name)
}

func (s *Server) awaitAllowed(ctx context.Context, user string, action authorizationv1.ResourceAttributes) error {
	return poll(ctx, func(ctx context.Context) error {
		review, err := s.client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{User: user, ResourceAttributes: &action},
		}, metav1.CreateOptions{})
		if err == nil && !review.Status.Allowed {
			return fmt.Errorf("the roles of %s are not in force", user)
		}

		return err
	})
}

// writeCredentials writes the server's keys and the administrator's token, and sets up the administrator's client.
func (s *Server) writeCredentials(address netip.AddrPort) error {
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey(address.Addr().String(), nil, []string{"localhost"})
	if err != nil {
		return err
	}

	signingKeyPEM, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}

	token := rand.Text()

	for name, content := range map[string][]byte{
		certFile:       certPEM,
		keyFile:        keyPEM,
		signingKeyFile: signingKeyPEM,
		tokenFile:      []byte(token + ",admin,admin,system:masters\n"),
	} {
		if err = os.WriteFile(s.path(name), content, 0o600); err != nil {
			return err
		}
	}

	s.config = &rest.Config{Host: "https://" + address.String(), BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: certPEM}, QPS: -1}

	if s.client, err = kubernetes.NewForConfig(s.config); err != nil {
		return err
	}

	s.kubeconfig, err = s.writeKubeconfig(metav1.NamespaceDefault, token)

	return err
}

func (s *Server) writeKubeconfig(namespace, token string) (string, error) {
	const name = "kubeserver"

	path := s.path("kubeconfig-" + strings.ToLower(rand.Text()[:8]))

	return path, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: s.config.Host, CertificateAuthorityData: s.config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: namespace}},
		CurrentContext: name,
	}, path)
}

func errorOf[T any](_ T, err error) error { return err }
