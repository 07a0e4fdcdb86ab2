{{- $on := include "omni-kubespan.granted" . | fromJsonArray }}
{{- /* These objects lie outside the release's namespace, where releases of the same name meet. */}}
{{- $name := printf "%s.%s" (include "omni-kubespan.fullname" .) .Release.Namespace }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" (include "omni-kubespan.serviceAccount" .) "namespace" .Release.Namespace) }}
{{- if and .Values.rbac.create (or $on .Values.leaderElect) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name | quote }}
  namespace: {{ include "omni-kubespan.vmNamespace" . | quote }}
  labels:
    {{- include "omni-kubespan.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  {{- if has "services" $on }}
  # LoadBalancer and NodePort pools
  - {apiGroups: [""], resources: [services], verbs: [create, patch, delete]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- end }}
  {{- if has "endpointSlices" $on }}
  # backend.addresses and apiServer
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, create, patch, delete]}
  {{- end }}
  {{- if .Values.leaderElect }}
  # leaderElect
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name | quote }}
  namespace: {{ include "omni-kubespan.vmNamespace" . | quote }}
  labels:
    {{- include "omni-kubespan.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name | quote }}}
subjects:
  {{- toYaml $subjects | nindent 2 }}
{{- end }}
{{- if and .Values.rbac.create (has "nodes" $on) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name | quote }}
  labels:
    {{- include "omni-kubespan.labels" . | nindent 4 }}
rules:
  # NodePort and External pools without advertise
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name | quote }}
  labels:
    {{- include "omni-kubespan.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name | quote }}}
subjects:
  {{- toYaml $subjects | nindent 2 }}
{{- end }}
