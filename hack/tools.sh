#!/usr/bin/env bash
# Usage: hack/tools.sh NAME...
#
# Makes each named tool available. One that is on PATH is left alone; any other is installed into .tools/bin.
set -euo pipefail

kubernetes=1.34.3
metallb=v0.15.3
setup_envtest=sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3

# A tool comes from its conda-forge package where there is one and micromamba is installed.
# Otherwise the last column says how: it names one of the from_* functions below, and its argument.
table="
etcd                     etcd=3.4.16                    envtest
kube-apiserver           kubernetes-server=$kubernetes  envtest
kubectl                  kubernetes-client=$kubernetes  envtest
kube-controller-manager  kubernetes-server=$kubernetes  kubernetes_release
kube-proxy               kubernetes-server=$kubernetes  kubernetes_release
metallb-controller       -                              go go.universe.tf/metallb/controller@$metallb
metallb-crds             -                              module_folder go.universe.tf/metallb@$metallb/config/crd/bases
omnictl                  -                              this_module ./hack/omnictl
golangci-lint            golangci-lint=2.12.2           go github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2
helm                     kubernetes-helm=4.2.0          go helm.sh/helm/v4/cmd/helm@v4.2.0
promtool                 -                              system prometheus
goreleaser               goreleaser=2.11.2              go github.com/goreleaser/goreleaser/v2@v2.11.2
ko                       ko=0.18.1                      go github.com/google/ko@v0.18.1
actionlint               actionlint=1.7.12              go github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
"

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=$root/.tools
bin=$tools/bin

fail() {
  echo "hack/tools.sh: $*" >&2
  exit 1
}

from_conda() {
  local name=$1 package=$2 prefix=$tools/conda/${2/=/-}

  if [[ ! -x $prefix/bin/$name ]]; then
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$package" >&2 || return
  fi

  [[ -x $prefix/bin/$name ]] && ln -sf "../conda/${package/=/-}/bin/$name" "$bin/$name"
}

from_go() {
  GOBIN=$scratch/$1 go install "$2"
  mv "$scratch/$1"/* "$bin/$1"
}

from_this_module() {
  go -C "$root" build -o "$bin/$1" "$2"
}

# The argument is MODULE@VERSION/FOLDER. The copy goes to .tools/share.
from_module_folder() {
  local rest=${2#*@}
  local module=${2%@*}@${rest%%/*}

  go -C "$scratch" mod download "$module"
  rm -rf "$tools/share/$1"
  cp -R "$(go -C "$scratch" list -m -f '{{.Dir}}' "$module")/${rest#*/}" "$tools/share/$1"
  chmod -R u+w "$tools/share/$1"
}

from_envtest() {
  local folder

  folder=$(go run "$setup_envtest" use "${kubernetes%.*}.x" --bin-dir "$tools/envtest" -p path)
  cp "$folder/$1" "$bin/$1"
}

# envtest has neither the controller manager nor the proxy, and Kubernetes publishes them for Linux alone.
from_kubernetes_release() {
  [[ $(go env GOHOSTOS) == linux ]] ||
    fail "Kubernetes publishes $1 only for Linux. Run 'make WHAT=cmd/$1' in a checkout of Kubernetes v$kubernetes, and put the result on PATH."

  go -C "$root" run ./hack/download "https://dl.k8s.io/release/v$kubernetes/bin/linux/$(go env GOHOSTARCH)/$1" "$bin/$1"
}

from_system() {
  fail "$1 is not on PATH. Install your system's $2 package."
}

# Our own folder does not count, so that a changed pin is noticed there.
on_path() {
  local found

  found=$(command -v "$1") && [[ ! $(dirname "$found") -ef $bin ]]
}

ensure() {
  local name=$1 row package source argument

  row=$(awk -v name="$name" '$1 == name { $1 = $1; print }' <<<"$table")
  [[ -n $row ]] || fail "unknown tool '$name'. Known: $(known)"
  read -r _ package source argument <<<"$row"

  if on_path "$name"; then return; fi

  # What is built from this module has no pin: Go knows whether it is up to date.
  if [[ $source != this_module && $(cat "$tools/pins/$name" 2>/dev/null) == "$row" && (-x $bin/$name || -d $tools/share/$name) ]]; then
    return
  fi

  if [[ $source != this_module ]]; then rm -f "$bin/$name"; fi

  [[ -e $bin/$name ]] || echo "Installing $name into .tools" >&2

  # conda-forge does not have every package for every platform, so its failure is not the end.
  if [[ $package == - ]] || ! command -v micromamba >/dev/null || ! from_conda "$name" "$package"; then
    "from_$source" "$name" "$argument"
  fi

  echo "$row" >"$tools/pins/$name"
}

known() {
  awk 'NF { print $1 }' <<<"$table" | xargs
}

(($# > 0)) || fail "name at least one tool: $(known)"

mkdir -p "$bin" "$tools/pins" "$tools/share"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

for tool in "$@"; do
  ensure "$tool"
done
