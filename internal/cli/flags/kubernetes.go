// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package flags

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"
	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/kube/kubeconfig"
)

// Kube says how to reach the cluster in which the machines run.
type Kube struct {
	kubeconfig string
	context    string
	Namespace  string
}

// Register adds the flags to a command.
func (f *Kube) Register(flags *pflag.FlagSet) {
	flags.StringVar(&f.kubeconfig, "kubeconfig-file", "", "kubeconfig `file` of the cluster that runs the VMs (default $KUBECONFIG, else in-cluster)")
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "the same as --kubeconfig-`file`")
	flags.StringVar(&f.context, "kube-context", "", "`name` of the kubeconfig's context (default: the current one)")
	flags.StringVar(&f.Namespace, "namespace", metav1.NamespaceDefault, "`namespace` of the VMs and their Services")
}

// RESTConfig returns nil if no cluster is needed and no flag names one.
// It never falls back on ~/.kube/config, whose current context is likely some other cluster.
func (f *Kube) RESTConfig(needed bool) (*rest.Config, error) {
	if problems := validation.IsDNS1123Label(f.Namespace); len(problems) > 0 {
		return nil, fmt.Errorf("--namespace %q is no namespace's name: %s", f.Namespace, strings.Join(problems, "; "))
	}

	rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: f.kubeconfig, Precedence: filepath.SplitList(os.Getenv(clientcmd.RecommendedConfigPathEnvVar))}

	switch {
	case f.kubeconfig == "" && f.context == "" && !needed:
		return nil, nil //nolint:nilnil // Static pools need no cluster
	case len(rules.GetLoadingPrecedence()) > 0:
		return kubeconfig.Load(rules, f.context)
	case f.context != "":
		return nil, errors.New("--kube-context needs a kubeconfig, and ~/.kube/config is not read unless named: give --kubeconfig-file, or set KUBECONFIG")
	default:
		config, err := rest.InClusterConfig()
		if errors.Is(err, rest.ErrNotInCluster) {
			return nil, errors.New("no Kubernetes cluster: give --kubeconfig-file, set KUBECONFIG, or run in a pod")
		}

		return config, err
	}
}

// Client is for the commands that look once and end. It returns nil if no cluster is needed and no flag names one.
func (f *Kube) Client(needed bool) (*kube.Client, error) {
	config, err := f.RESTConfig(needed)
	if err != nil || config == nil {
		return nil, err
	}

	if err = kube.CheckCredentials(config); err != nil {
		return nil, err
	}

	return kube.NewClient(config, f.Namespace, false, zap.NewNop())
}

// RegisterTakeOver adds the flag by which the user says that a move of the controller is meant.
func RegisterTakeOver(flags *pflag.FlagSet, from *string) {
	flags.StringVar(from, "take-over-from", "",
		"replace the installation with this `name`, even one on another host cluster; the refusal tells the name, which holds only once")
}
