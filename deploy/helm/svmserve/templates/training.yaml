{{- with .Values.training }}
{{- if .enabled }}
{{- $name := printf "%s-training" (include "svmserve.name" $) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "svmserve.labels" $ | nindent 4 }}
data:
  retrain.sh: | {{- $.Files.Get "files/retrain.sh" | nindent 4 }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ $name }}
  labels: {{- include "svmserve.labels" $ | nindent 4 }}
spec:
  schedule: {{ quote .schedule }}
  timeZone: {{ quote .timeZone }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: {{ int .deadlineSeconds }}
      backoffLimit: 4  # The pauses double from 10 s, so this outlasts an outage of two minutes.
      # Bad input (2) and a failed gate (3) would only happen again.
      podFailurePolicy:
        rules:
          - action: FailJob
            onExitCodes: {operator: In, values: [2, 3]}
      template:
        metadata:
          labels:
            {{- include "svmserve.identity" $ | nindent 12 }}
            app.kubernetes.io/component: training
            {{- with $.Values.podLabels }}{{ toYaml . | nindent 12 }}{{ end }}
          annotations: {{- toYaml $.Values.podAnnotations | nindent 12 }}
        spec:
          {{- include "svmserve.pod" $ | nindent 10 }}
          serviceAccountName: {{ .serviceAccountName | default (include "svmserve.name" $) }}
          restartPolicy: Never
          containers:
            - name: training
              {{- include "svmserve.container" (list $ .image) | nindent 14 }}
              command: [sh, /scripts/retrain.sh]
              args:
                {{- range concat .trainArgs (list "--") .compareArgs }}
                - {{ kindIs "string" . | ternary . (toJson .) | quote }}
                {{- end }}
              env:
                {{- include "svmserve.env" $ | nindent 16 }}
                - {name: MODEL, value: {{ required "set training.model" .model | quote }}}
                - {name: DATA, value: {{ required "set training.data" .data | quote }}}
                - {name: HOLDOUT, value: {{ required "set training.holdout" .holdout | quote }}}
                - {name: MARGIN, value: {{ quote .margin }}}
                - {name: KEEP, value: {{ int .keep | quote }}}
                - {name: SVMSERVE_BY, value: {{ quote $name }}}
              {{- with .credentialsSecret | default $.Values.repository.credentialsSecret }}
              envFrom:
                - secretRef: {name: {{ quote . }}}
              {{- end }}
              resources: {{- toYaml .resources | nindent 16 }}
              volumeMounts:
                {{- include "svmserve.mounts" (list $ false) | nindent 16 }}
                - {name: scripts, mountPath: /scripts, readOnly: true}
          volumes:
            {{- include "svmserve.volumes" $ | nindent 12 }}
            - name: scripts
              configMap: {name: {{ $name }}}
{{- end }}
{{- end }}
