{{- $claimed := dict "models" .Values.repository }}
{{- if include "svmserve.log" . }}
{{- $claimed = set $claimed "log" .Values.decisionLog }}
{{- end }}
{{- range $suffix, $store := $claimed }}
{{- if not (or .url .existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "svmserve.name" $ }}-{{ $suffix }}
  labels: {{- include "svmserve.labels" $ | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ .accessMode }}]
  {{- with .storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .size }}}
{{- end }}
{{- end }}
