image:
  # Build it from the Dockerfile, and push it to a registry of yours. If it is the target `server`,
  # which lacks scikit-learn and Parquet, also set training.image.
  repository: svmserve
  tag: ""  # The default is the chart's appVersion.
  digest: ""  # sha256:...; it wins over the tag.
  pullPolicy: IfNotPresent
  pullSecrets: []

# The model repository: a bucket if `url` is set, or else a volume.
repository:
  url: ""  # s3://BUCKET/PREFIX
  endpoint: ""  # For a store other than AWS.
  region: ""
  # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Leave it out for a workload identity.
  credentialsSecret: ""
  existingClaim: ""  # Without it, the chart makes a claim that outlives the release.
  storageClass: ""
  accessMode: ReadWriteMany
  size: 5Gi

# Every answer of every pod: in a bucket if `url` is set, or else on a volume that they share.
decisionLog:
  enabled: false
  url: ""  # s3://BUCKET/PREFIX, with the repository's endpoint and credentials, which must be able to write there.
  existingClaim: ""  # Without it, the chart makes a claim that outlives the release.
  storageClass: ""
  accessMode: ReadWriteMany
  size: 10Gi
  keepMib: 8192  # The oldest answers go beyond this. Leave room on the volume for open files and reviews.
  keepDays: 0  # And at this age, unless it is 0.
  inputs:
    enabled: false  # `review` needs them. They may be personal data.
    share: 1
    omit: []  # Fields that are never logged.

replicas: 2  # Unless autoscaling is on.
workers: 1  # Processes in each pod. Give each a core. They share the memory of large models.
drainSeconds: 5  # After SIGTERM: still serving, while endpoints and load balancers catch up.
graceSeconds: 20  # Then: for the calls in flight.
# Other flags of `svmserve serve`, without the dashes in front.
settings:
  log-format: json
resources:
  requests: {cpu: "1", memory: 512Mi}
  # One worker's bound at the default settings, and 500 MiB for models: see Memory in the serving guide.
  # A small sentence encoder, such as MiniLM, needs 3Gi, a request of 768Mi, and an image with the extra encoder.
  limits: {memory: 2560Mi}
# Threads for large requests. The default suits the CPU request above; a pod cannot see its own request.
threads: 1

service:
  type: ClusterIP
  grpcPort: 50051
  httpPort: 8080
  annotations: {}

tls:
  secret: ""  # Of type kubernetes.io/tls. Renewals need no restart.
  clientCaSecret: ""  # With the key ca.crt: require client certificates.
tokens:
  secret: ""  # With the key tokens, one on each line.

autoscaling:
  enabled: true
  minReplicas: 2
  maxReplicas: 10
  cpuPercent: 60
disruptionBudget:
  enabled: true
  maxUnavailable: 1

monitoring:
  # The first two need the Prometheus Operator, and the last Grafana's dashboard sidecar.
  serviceMonitor: false
  alerts: false
  dashboard: false
  labels: {}  # What your Prometheus selects by.
  interval: 15s
  tlsConfig: {}  # With TLS: how Prometheus checks the certificate, such as ca and serverName.

# Tests the promises of the versions in use on a schedule. The servers show the verdicts as metrics.
gate:
  enabled: false
  image: {repository: "", tag: "", digest: ""}  # As training.image: it needs the target `full`.
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  # For each model, the folder of its labelled files: s3://BUCKET/PREFIX, or a path in one of `volumes`.
  labels: {}
  evaluateArgs: []  # Such as [--target, truth].
  deadlineSeconds: 3600
  credentialsSecret: ""  # One that may read the labels, and write to the log.
  serviceAccountName: ""  # The same, for a workload identity.
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 2Gi}

# Publishes a version on a schedule, and makes it `stable` only if `compare` passes.
training:
  enabled: false
  # The Dockerfile's target `full`. With all three empty, training runs in the servers' image.
  image:
    repository: ""  # The default is image.repository,
    tag: ""  # and image.tag.
    digest: ""
  schedule: "0 3 * * *"
  timeZone: Etc/UTC
  model: ""
  data: ""  # A URL, or a path in one of `volumes`.
  labels: ""  # A folder of labelled reviews, as in gate.labels, to train on beside `data`.
  holdout: ""  # Labelled rows that neither version trained on.
  trainArgs: []  # Such as [--target, churn, --tune].
  compareArgs: []  # Such as [--metric, log_loss].
  margin: 0.01  # The new version must be surely less than this much worse.
  keep: 10  # Versions that pruning keeps, beside those in use; 0 prunes nothing.
  deadlineSeconds: 21600
  # A pod that is killed leaves its work to the next: on a claim named here, or else on the repository's volume.
  # With a repository in a bucket, that takes `existingClaim` or `size`.
  checkpoint:
    enabled: true
    existingClaim: ""
    size: ""  # Such as 1Gi: the chart makes a claim.
    storageClass: ""
    accessMode: ReadWriteOnce
  credentialsSecret: ""  # One that may write, if the servers' may only read.
  serviceAccountName: ""  # The same, for a workload identity.
  resources:
    requests: {cpu: "2", memory: 2Gi}
    limits: {cpu: "2", memory: 4Gi}

serviceAccount:
  annotations: {}
# These apply to the servers and to the jobs. OTEL_EXPORTER_OTLP_ENDPOINT in `env` turns the servers' traces on.
env: []
volumes: []
volumeMounts: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
