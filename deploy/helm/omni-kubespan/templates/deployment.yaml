{{- $omni := .Values.omni }}
{{- $selector := include "omni-kubespan.selector" . | fromYaml }}
{{- $kubernetes := or .Values.leaderElect (ne (include "omni-kubespan.granted" .) "[]") }}
{{- if and (gt (int .Values.replicaCount) 1) (not .Values.leaderElect) }}
{{- fail "replicaCount is above 1 and leaderElect is false: turn leaderElect on, or set replicaCount to 1" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "omni-kubespan.metadata" (dict "root" .) | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  strategy:
    {{- if .Values.leaderElect }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- else }}
    type: Recreate
    {{- end }}
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "omni-kubespan.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "omni-kubespan.serviceAccount" . | quote }}
      automountServiceAccountToken: {{ $kubernetes }}
      # With a Service for each VM in this namespace, their variables could outgrow what a process may be started with.
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: omni-kubespan
          image: {{ include "omni-kubespan.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - {{ required "omni.endpoint is required: set it to Omni's URL" $omni.endpoint | print "--omni-api-endpoint=" | quote }}
            - --omni-service-account-key-file=/etc/omni-kubespan/provider/key
            {{- if $omni.operatorKey.secretName }}
            - --omni-operator-key-file=/etc/omni-kubespan/operator/key
            {{- end }}
            {{- if $omni.insecureSkipVerify }}
            - --insecure-skip-verify
            {{- end }}
            - --config=/etc/omni-kubespan/config/config.yaml
            - --watch-config
            - {{ include "omni-kubespan.vmNamespace" . | print "--namespace=" | quote }}
            {{- if .Values.leaderElect }}
            - --leader-elect
            {{- else if $kubernetes }}
            - --require-kubernetes
            {{- end }}
            {{- with .Values.takeOverFrom }}
            - {{ print "--take-over-from=" . | quote }}
            {{- end }}
            - --metrics-address=:{{ .Values.metrics.port }}
            - --log-level={{ .Values.log.level }}
            - --log-format={{ .Values.log.format }}
          {{- $env := .Values.env | default list }}
          {{- if $omni.ca.configMapName }}
          {{- $env = prepend $env (dict "name" "SSL_CERT_DIR" "value" "/etc/ssl/certs:/etc/omni-kubespan/ca") }}
          {{- end }}
          {{- with $env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}, protocol: TCP}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          # Whole folders: the kubelet never updates a file that is mounted by subPath.
          volumeMounts:
            - {name: config, mountPath: /etc/omni-kubespan/config, readOnly: true}
            - {name: provider-key, mountPath: /etc/omni-kubespan/provider, readOnly: true}
            {{- if $omni.operatorKey.secretName }}
            - {name: operator-key, mountPath: /etc/omni-kubespan/operator, readOnly: true}
            {{- end }}
            {{- if $omni.ca.configMapName }}
            - {name: ca, mountPath: /etc/omni-kubespan/ca, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "omni-kubespan.fullname" . | quote }}
        - name: provider-key
          secret:
            secretName: {{ required "omni.providerKey.secretName is required: name a Secret that holds the infra provider's key" $omni.providerKey.secretName | quote }}
            defaultMode: 288 # 0440
            items:
              - {key: {{ $omni.providerKey.key | quote }}, path: key}
        {{- with $omni.operatorKey.secretName }}
        - name: operator-key
          secret:
            secretName: {{ quote . }}
            defaultMode: 288 # 0440
            items:
              - {key: {{ $omni.operatorKey.key | quote }}, path: key}
        {{- end }}
        {{- with $omni.ca.configMapName }}
        - name: ca
          configMap:
            name: {{ quote . }}
            items:
              - {key: {{ $omni.ca.key | quote }}, path: ca.crt}
        {{- end }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- toYaml $selector | nindent 20 }}
        {{- end }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
