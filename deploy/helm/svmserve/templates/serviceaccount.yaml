apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "svmserve.name" . }}
  labels: {{- include "svmserve.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.serviceAccount.annotations | nindent 4 }}
automountServiceAccountToken: false
