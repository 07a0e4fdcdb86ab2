apiVersion: v2
name: omni-kubespan
description: Gives the machines of an Omni infra provider KubeSpan endpoints that outside peers can reach.
type: application
# `make release-publish` requires both to match the tag.
version: 0.1.0
appVersion: v0.1.0
kubeVersion: ">=1.27.0-0"
keywords: [omni, talos, kubespan, kubevirt]
