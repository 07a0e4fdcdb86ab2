{{/* The name of the objects in the release's namespace. It leaves room for a suffix. */}}
{{- define "omni-kubespan.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 53 | trimSuffix "-" -}}
{{- end -}}

{{- define "omni-kubespan.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "omni-kubespan.labels" -}}
{{ include "omni-kubespan.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | quote }}
{{- end -}}

{{/* The metadata of an object in the release's namespace. Takes a dict: root, and optionally suffix and labels. */}}
{{- define "omni-kubespan.metadata" -}}
name: {{ print (include "omni-kubespan.fullname" .root) (.suffix | default "") | quote }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- merge (include "omni-kubespan.labels" .root | fromYaml) (.labels | default dict) | toYaml | nindent 2 }}
{{- end -}}

{{- define "omni-kubespan.vmNamespace" -}}
{{- .Values.vmNamespace | default .Release.Namespace -}}
{{- end -}}

{{- define "omni-kubespan.serviceAccount" -}}
{{- if .Values.serviceAccount.create -}}
{{- .Values.serviceAccount.name | default (include "omni-kubespan.fullname" .) -}}
{{- else -}}
{{- required "serviceAccount.name is required if serviceAccount.create is false" .Values.serviceAccount.name -}}
{{- end -}}
{{- end -}}

{{- define "omni-kubespan.image" -}}
{{- $image := .Values.image -}}
{{- $_ := required "image.repository is required: no image is published, so push one with `make release-image`" $image.repository -}}
{{- $_ := required "image.tag or image.digest is required: `make release-image` prints both" (or $image.tag $image.digest) -}}
{{- $image.repository }}{{ with $image.tag }}:{{ . }}{{ end }}{{ with $image.digest }}@{{ . }}{{ end -}}
{{- end -}}

{{/* The features that a config needs permissions for, as a JSON list. It mirrors Features in internal/kube/rbac.go, and a test holds the two equal. */}}
{{- define "omni-kubespan.needs" -}}
{{- $on := list -}}
{{- range $pool := .pools | default (dict "default" dict) -}}
  {{- $pool = $pool | default dict -}}
  {{- $type := $pool.type | default "LoadBalancer" -}}
  {{- if ne $type "Static" }}{{ $on = append $on "watch" }}{{ end -}}
  {{- if eq $type "LoadBalancer" "NodePort" }}{{ $on = append $on "services" }}{{ end -}}
  {{- if and (eq $type "NodePort" "External") (not $pool.advertise) }}{{ $on = append $on "nodes" }}{{ end -}}
{{- end -}}
{{- if and (has "services" $on) (.backend | default dict).addresses }}{{ $on = append $on "endpointSlices" }}{{ end -}}
{{- $rules := .expose | default list -}}
{{- range $rule := ternary (list $rules) $rules (kindIs "map" $rules) -}}
  {{- if hasKey $rule "apiServer" }}{{ $on = append $on "endpointSlices" }}{{ end -}}
{{- end -}}
{{- toJson $on -}}
{{- end -}}

{{/*
The features that get permissions, as a JSON list: those that the config needs, and those that are kept.
The installed ConfigMap says what the release has, as whoever installs it may have no right to read a ClusterRole.
*/}}
{{- define "omni-kubespan.granted" -}}
{{- $kept := .Values.rbac.keep | default list -}}
{{- if not (kindIs "slice" .Values.rbac.keep) -}}
  {{- with lookup "v1" "ConfigMap" .Release.Namespace (include "omni-kubespan.fullname" .) -}}
    {{- /* Earlier charts have no annotation, and granted what their config needed. */ -}}
    {{- $before := dig "data" "config.yaml" "{}" . | fromYaml -}}
    {{- $kept = dig "metadata" "annotations" "omni-kubespan.dev/granted" "" . | default (include "omni-kubespan.needs" $before) | fromJsonArray -}}
  {{- end -}}
{{- end -}}
{{- include "omni-kubespan.needs" (.Values.config | default dict) | fromJsonArray | concat $kept | uniq | sortAlpha | default list | toJson -}}
{{- end -}}
