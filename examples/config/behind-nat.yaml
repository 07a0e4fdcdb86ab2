# yaml-language-server: $schema=../../config/schema.json

# The load balancer has a private address, and a firewall maps a public one to it, port for port.
pools:
  public:
    loadBalancer: kube-vip
    ports: 52000-52099
    address: 10.0.0.50
    share: pool
    advertise: [198.51.100.7] # announced in place of 10.0.0.50

expose:
  - machineSet: "*-control-planes"

kubespan:
  mtu: 1320 # the VMs' link has 1400
  # The host's pod network. VMs reach each other there unencrypted, and without the firewall or a Service. Needs Talos 1.13.
  directNetworks: [10.42.0.0/16]
