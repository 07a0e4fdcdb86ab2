# yaml-language-server: $schema=../../config/schema.json

# Two tenants behind one MetalLB address, and a lab on the nodes' own addresses.
pools:
  acme:
    machineSets: ["acme-*"] # no other set gets this pool, by rule or by provider data
    loadBalancer: metallb
    ports: 52000-52099
    address: 203.0.113.10
    share: pool
    shareKey: edge # pools, and providers, share an address by giving the same key
  globex:
    machineSets: ["globex-*"]
    loadBalancer: metallb
    ports: 52100-52199
    address: 203.0.113.10
    share: pool
    shareKey: edge
  lab:
    machineSets: ["lab-*"]
    type: NodePort
    addressRanges: [10.20.0.0/16] # the nodes' addresses in here are announced, InternalIPs too

expose:
  # One machine, by request ID or UUID. The port tells the pool.
  - machine: acme-control-planes-x7k2p9
    ports: 52023
  # Edit the pool's address or ports, and these machines move there one at a time.
  - machineSet: acme-control-planes
    pool: acme
    running: follow
    pause: 10m
  - machineSet: globex-control-planes
    pool: globex
  - machineSet: "lab-*"
    pool: lab
  # A tenant that has left. Its running machines are released, whatever their provider data says.
  - machineSet: "initech-*"
    expose: false
    running: follow
