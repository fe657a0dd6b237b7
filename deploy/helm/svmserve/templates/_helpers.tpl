{{/* Short enough for the suffixes, within a CronJob's 52 characters. */}}
{{- define "svmserve.name" -}}
{{- ternary .Release.Name (printf "%s-svmserve" .Release.Name) (contains "svmserve" .Release.Name) | trunc 43 | trimSuffix "-" -}}
{{- end }}

{{- define "svmserve.identity" -}}
app.kubernetes.io/name: svmserve
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* With the component, so that the Service and the budget never take in a training pod. */}}
{{- define "svmserve.selector" -}}
{{ include "svmserve.identity" . }}
app.kubernetes.io/component: server
{{- end }}

{{- define "svmserve.labels" -}}
{{ include "svmserve.identity" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version }}
{{- end }}

{{/* Takes a list: the root, and what differs from the servers' image. Another image never has their digest. */}}
{{- define "svmserve.container" -}}
{{- $root := first . -}}
{{- $image := deepCopy $root.Values.image -}}
{{- $own := last . | default dict -}}
{{- if or $own.repository $own.tag $own.digest -}}
{{- $image = merge (deepCopy $own) (omit $image "digest") -}}
{{- end -}}
{{- with $image -}}
image: {{ (.digest | empty) | ternary (printf "%s:%s" .repository (.tag | default $root.Chart.AppVersion | toString)) (printf "%s@%s" .repository .digest) | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
securityContext: {{- toYaml $root.Values.securityContext | nindent 2 }}
{{- end }}

{{- define "svmserve.env" -}}
{{- with .Values.repository -}}
- {name: SVMSERVE_REPO, value: {{ .url | default "/models" | quote }}}
{{- with .endpoint }}
- {name: AWS_ENDPOINT_URL, value: {{ quote . }}}
{{- end }}
{{- with .region }}
- {name: AWS_DEFAULT_REGION, value: {{ quote . }}}
{{- end }}
{{- end }}
{{- with .Values.env }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "svmserve.pod" -}}
# A Service named svmserve would otherwise set SVMSERVE_PORT to an address.
enableServiceLinks: false
automountServiceAccountToken: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $key, $value := dict "imagePullSecrets" .Values.image.pullSecrets "nodeSelector" .Values.nodeSelector "tolerations" .Values.tolerations "affinity" .Values.affinity }}
{{- with $value }}
{{ $key }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{/* A Job's spec, up to its containers. Takes a list: the root, the job's values, and its component. */}}
{{- define "svmserve.job" -}}
{{- $root := first . -}}
{{- $job := index . 1 -}}
activeDeadlineSeconds: {{ int $job.deadlineSeconds }}
backoffLimit: 4  # The pauses double from 10 s, so this outlasts an outage of two minutes.
# Bad input (2) and a failed gate (3) would only happen again.
podFailurePolicy:
  rules:
    - action: FailJob
      onExitCodes: {operator: In, values: [2, 3]}
template:
  metadata:
    labels:
      {{- include "svmserve.identity" $root | nindent 6 }}
      app.kubernetes.io/component: {{ last . }}
      {{- with $root.Values.podLabels }}{{ toYaml . | nindent 6 }}{{ end }}
    annotations: {{- toYaml $root.Values.podAnnotations | nindent 6 }}
  spec:
    {{- include "svmserve.pod" $root | nindent 4 }}
    serviceAccountName: {{ $job.serviceAccountName | default (include "svmserve.name" $root) }}
    restartPolicy: Never
{{- end }}

{{/* Where the decision log is; empty if there is none. */}}
{{- define "svmserve.log" -}}
{{- with .Values.decisionLog }}{{ if .enabled }}{{ .url | default "/decision-log" }}{{ end }}{{ end }}
{{- end }}

{{/* The claim that holds training's checkpoints; empty if they have none of their own. */}}
{{- define "svmserve.checkpointClaim" -}}
{{- with .Values.training.checkpoint }}{{ if and .enabled $.Values.training.enabled (or .existingClaim .size) }}
{{- .existingClaim | default (printf "%s-checkpoints" (include "svmserve.name" $)) }}
{{- end }}{{ end }}
{{- end }}

{{- define "svmserve.volumes" -}}
- {name: tmp, emptyDir: {}}
{{- if not .Values.repository.url }}
- name: models
  persistentVolumeClaim:
    claimName: {{ .Values.repository.existingClaim | default (printf "%s-models" (include "svmserve.name" .)) }}
{{- end }}
{{- if and (include "svmserve.log" .) (not .Values.decisionLog.url) }}
- name: decision-log
  persistentVolumeClaim:
    claimName: {{ .Values.decisionLog.existingClaim | default (printf "%s-log" (include "svmserve.name" .)) }}
{{- end }}
{{- with .Values.volumes }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Takes a list: the root, and whether the repository is read-only. */}}
{{- define "svmserve.mounts" -}}
{{- $values := (first .).Values -}}
- {name: tmp, mountPath: /tmp}
{{- if not $values.repository.url }}
- {name: models, mountPath: /models, readOnly: {{ last . }}}
{{- end }}
{{- if and (include "svmserve.log" (first .)) (not $values.decisionLog.url) }}
- {name: decision-log, mountPath: /decision-log}
{{- end }}
{{- with $values.volumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}
