{{- $tls := .Values.tls.secret }}
{{- if and .Values.tls.clientCaSecret (not $tls) }}
{{- fail "tls.clientCaSecret needs tls.secret too" }}
{{- end }}
{{- $secrets := dict "tls" $tls "client-ca" .Values.tls.clientCaSecret "tokens" .Values.tokens.secret }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "svmserve.name" . }}
  labels: {{- include "svmserve.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels: {{- include "svmserve.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "svmserve.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      {{- include "svmserve.pod" . | nindent 6 }}
      serviceAccountName: {{ include "svmserve.name" . }}
      terminationGracePeriodSeconds: {{ addf .Values.drainSeconds .Values.graceSeconds 5 | ceil | int }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "svmserve.selector" . | nindent 14 }}
      containers:
        - name: server
          {{- include "svmserve.container" (list . nil) | nindent 10 }}
          args:
            - serve
            - --host=0.0.0.0
            - --port=50051
            - --http-port=8080
            - --workers={{ .Values.workers }}
            {{- with .Values.threads }}
            - --threads={{ . }}
            {{- end }}
            - --drain-seconds={{ .Values.drainSeconds }}
            - --grace-seconds={{ .Values.graceSeconds }}
            {{- if $tls }}
            - --tls-cert=/secrets/tls/tls.crt
            - --tls-key=/secrets/tls/tls.key
            {{- end }}
            {{- if .Values.tls.clientCaSecret }}
            - --tls-client-ca=/secrets/client-ca/ca.crt
            {{- end }}
            {{- if .Values.tokens.secret }}
            - --token-file=/secrets/tokens/tokens
            {{- end }}
            {{- if include "svmserve.log" . }}
            - {{ printf "--decision-log=%s" (include "svmserve.log" .) | quote }}
            {{- with .Values.decisionLog }}
            - --decision-log-mib=64
            - --decision-log-files={{ divf .keepMib 64 | ceil | int }}
            {{- with .keepDays }}
            - --decision-log-days={{ . }}
            {{- end }}
            {{- if .inputs.enabled }}
            - --log-inputs
            - --log-inputs-share={{ .inputs.share }}
            {{- range .inputs.omit }}
            - {{ printf "--log-inputs-omit=%v" . | quote }}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- range $flag, $value := .Values.settings }}
            {{- if not (kindIs "bool" $value) }}
            {{- /* As JSON, or a million would be written 1e+06. */}}
            - {{ printf "--%s=%s" $flag (kindIs "string" $value | ternary $value (toJson $value)) | quote }}
            {{- else if $value }}
            - --{{ $flag }}
            {{- end }}
            {{- end }}
          env: {{- include "svmserve.env" . | nindent 12 }}
          {{- with .Values.repository.credentialsSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8080}
          # Being alive must not depend on having a model, as gRPC health does.
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $tls | empty | ternary "HTTP" "HTTPS" }}}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $tls | empty | ternary "HTTP" "HTTPS" }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            {{- if $tls }}
            # The kubelet's gRPC probe cannot speak TLS.
            httpGet: {path: /readyz, port: http, scheme: HTTPS}
            {{- else }}
            grpc: {port: 50051}
            {{- end }}
            periodSeconds: 2
            timeoutSeconds: 3
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            {{- include "svmserve.mounts" (list . true) | nindent 12 }}
            {{- range $name, $secret := $secrets }}
            {{- if $secret }}
            - {name: {{ $name }}, mountPath: /secrets/{{ $name }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        {{- include "svmserve.volumes" . | nindent 8 }}
        {{- range $name, $secret := $secrets }}
        {{- if $secret }}
        - name: {{ $name }}
          secret: {secretName: {{ quote $secret }}}
        {{- end }}
        {{- end }}
