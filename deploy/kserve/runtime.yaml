# Set `image` to your build; the target `server` is enough.
# An InferenceService's storageUri names one version's folder: REPO/NAME/3.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: svmserve
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - {name: svmserve, version: "1", autoSelect: true, priority: 1}
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: svmserve:0.1.0
      # Flags, since they win over the SVMSERVE_PORT that a Service named svmserve would set.
      args:
        - serve
        - --model-dir=/mnt/models
        - --model-name={{.Name}}
        - --host=0.0.0.0
        - --http-port=8080
        - --port=8081
        - --drain-seconds=5
        - --log-format=json
      readinessProbe:
        httpGet: {path: /readyz, port: 8080}
        periodSeconds: 2
      livenessProbe:
        httpGet: {path: /healthz, port: 8080}
        timeoutSeconds: 5
        failureThreshold: 6
      resources:
        requests: {cpu: "1", memory: 512Mi}
        limits: {cpu: "1", memory: 1Gi}
      securityContext:
        runAsNonRoot: true
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
  volumes:
    - {name: tmp, emptyDir: {}}
