# yaml-language-server: $schema=../../config/schema.json

# The AWS Load Balancer Controller makes one Network Load Balancer for each machine.
# It gives a host name, whose addresses are announced.
pools:
  public:
    loadBalancer: aws
    class: service.k8s.aws/nlb
    annotations:
      service.beta.kubernetes.io/aws-load-balancer-scheme: internet-facing
      # With ip, AWS serves neither apiServer nor backend.addresses.
      service.beta.kubernetes.io/aws-load-balancer-nlb-target-type: instance
      # A UDP port cannot be probed, so ask the node's kube-proxy.
      service.beta.kubernetes.io/aws-load-balancer-healthcheck-protocol: HTTP
      service.beta.kubernetes.io/aws-load-balancer-healthcheck-port: "10256"
      service.beta.kubernetes.io/aws-load-balancer-healthcheck-path: /healthz

expose:
  - machineSet: "*-control-planes"
