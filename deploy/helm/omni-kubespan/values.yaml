image:
  # Required. No image is published: push one with `make release-image`.
  repository: ""
  # One of these two is required.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent

imagePullSecrets: []

omni:
  # Required: Omni's URL, such as https://omni.example.com.
  endpoint: ""
  # Required: an existing Secret, in the release's namespace, with the infra provider's key. A new key needs no restart.
  providerKey:
    secretName: ""
    key: OMNI_SERVICE_ACCOUNT_KEY
  # An existing Secret with a key that has the Operator role, for the cluster-wide patch, labels in the Omni UI and tunnel metrics.
  operatorKey:
    secretName: ""
    key: OMNI_SERVICE_ACCOUNT_KEY
  # An existing ConfigMap with the certificate of a private CA, which is trusted besides the public ones.
  ca:
    configMapName: ""
    key: ca.crt
  insecureSkipVerify: false

# The existing namespace of the VMs. Their Services and the Lease go there. The default is the release's.
vmNamespace: ""

# The installation that this one replaces, as its refusal to start names it. The name holds only once, so it may stay.
takeOverFrom: ""

# The config file: pools, expose, kubespan and backend. The pods reload it a minute or two after a change.
config: {}

# One replica leads and the others stand by. Without leaderElect there can be only one.
replicaCount: 2
leaderElect: true

log:
  level: info
  format: json

metrics:
  # Serves /metrics, /healthz and /readyz.
  port: 8080
  # These two need the Prometheus Operator's CRDs, and the labels by which your Prometheus selects them.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  # The rules cover all releases that a Prometheus scrapes, so turn them on in one.
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

serviceAccount:
  create: true
  # The default is the Deployment's name. Required if create is false.
  name: ""
  annotations: {}

rbac:
  create: true
  # Permissions to grant besides those that `config` needs, as running machines may still need them after an edit:
  # any of watch, services, endpointSlices and nodes. Unset, an upgrade keeps all that the release has. [] keeps none.
  # `helm template`, and so Argo CD, cannot see what the release has: there, list them before you remove a pool or an apiServer.
  keep: null

resources:
  requests:
    cpu: 50m
    memory: 128Mi
  limits:
    memory: 512Mi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  # Makes the keys readable.
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# Further environment variables. HTTPS_PROXY also applies to the calls to Kubernetes, so give NO_PROXY with it:
#   - {name: HTTPS_PROXY, value: "http://proxy.example.com:3128"}
#   - {name: NO_PROXY, value: "$(KUBERNETES_SERVICE_HOST)"}
env: []

fullnameOverride: ""
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# The default prefers to keep the replicas on different nodes.
affinity: {}
