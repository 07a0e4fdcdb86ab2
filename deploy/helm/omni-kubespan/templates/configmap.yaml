apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "omni-kubespan.metadata" (dict "root" .) | nindent 2 }}
  annotations:
    omni-kubespan.dev/granted: {{ include "omni-kubespan.granted" . | quote }}
data:
  config.yaml: |
    {{- .Values.config | default dict | toYaml | nindent 4 }}
