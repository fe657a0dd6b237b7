apiVersion: v1
kind: Service
metadata:
  name: {{ include "svmserve.name" . }}
  labels: {{- include "svmserve.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "svmserve.selector" . | nindent 4 }}
  ports:
    - name: grpc
      port: {{ .Values.service.grpcPort }}
      targetPort: grpc
      {{- if not .Values.tls.secret }}
      appProtocol: kubernetes.io/h2c
      {{- end }}
    - {name: http, port: {{ .Values.service.httpPort }}, targetPort: http}
---
# Its name resolves to every ready pod, so that a gRPC client can spread calls, not just connections.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "svmserve.name" . }}-pods
  labels: {{- include "svmserve.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "svmserve.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
