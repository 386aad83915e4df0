# No image is published. Build deploy/Dockerfile, and push it where your cluster can pull it.
image:
  repository: surmise
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

kafka:
  # Required: host:port, or several with commas between them.
  brokers: ""
  # The replicas of each topic that Surmise creates. If null: 3, or the number of brokers if that is fewer.
  replication: null
  # Any librdkafka setting, such as security.protocol: sasl_ssl. Passwords are refused here.
  options: {}
  # Settings whose values are in an existing Secret.
  secret:
    name: ""
    # Each librdkafka setting, with the Secret's key that holds it, such as sasl.password: password.
    options: {}
  # PEM files from existing Secrets. Without them, the brokers are checked against the public authorities.
  tls:
    # The Secret with the brokers' authority, and the key that holds it.
    secretName: ""
    ca: ca.crt
    # For brokers that ask for a client's certificate: its Secret, if that is not the one above, and the two keys.
    clientSecretName: ""
    certificate: ""
    key: ""

api:
  # Required: an existing Secret with the key tokens.toml, as `surmise token` writes it. Pods follow its changes.
  tokensSecretName: ""
  # Set this instead to run without tokens. Whoever reaches the Service is then an admin.
  allowNoTokens: false
  # An existing Secret with tls.crt and tls.key, for HTTPS.
  tlsSecretName: ""

webhooks:
  # The hosts that INTO WEBHOOK may point at, such as hooks.example.com.
  hosts: []
  # An existing Secret whose key `key` has at least 32 random bytes.
  keySecretName: ""

# The prefix of the cluster's topics. Releases with the same brokers and the same name here are one cluster.
cluster: surmise
# The grid's numbers of shards (rows) and statement groups (columns). If both are null, the grid grows with the
# replicas. A number pins the grid, and a new number rescales it.
rows: null
columns: null

# Any other key of config/surmise.toml, such as retention: 3d.
settings:
  log_format: json

# The number of nodes, unless autoscaling is on.
replicas: 2

autoscaling:
  # none; keda, which asks Prometheus; or hpa, which needs an adapter that serves the lags as pod metrics.
  mode: none
  minReplicas: 2
  # If null: 16, or the number of cells of a pinned grid.
  maxReplicas: null
  # Nodes are added while the average node has more than this to read: of its sources, and of its shard logs.
  sourceLag: 50000
  rowLogLag: 500
  # Nodes are also added while the average node uses more than this percentage of its CPU request; 0 turns that off.
  # Nodes that only just keep up have no lag, so without this target they are removed until the rest fall behind.
  cpu: 70
  # Each change moves cells, which lag while they recover. So the autoscaler takes one step, and then waits.
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 120
      policies: [{type: Pods, value: 1, periodSeconds: 120}]
    scaleDown:
      stabilizationWindowSeconds: 900
      policies: [{type: Pods, value: 1, periodSeconds: 300}]
  keda:
    # The URL of a Prometheus that scrapes the nodes. keda needs this or some triggers.
    prometheus: ""
    # More of KEDA's triggers, such as its Kafka scaler on the consumer group CLUSTER.sources.
    triggers: []

# A node's memory depends on its statements, so no limit is set. A node stays under any limit that you add.
resources:
  requests:
    cpu: "1"
    memory: 1Gi

# The emptyDir of the data directory, which is only a cache. A pod that passes a sizeLimit is evicted.
cache: {}

# A stopping pod serves for 5 more seconds, and then has 30 to hand its cells over.
terminationGracePeriodSeconds: 45

# /healthz still succeeds while Kafka is away, so an outage restarts nothing.
probes:
  startup: {periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 150}
  readiness: {periodSeconds: 5, timeoutSeconds: 3, failureThreshold: 2}
  liveness: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}

disruptionBudget:
  enabled: true
  maxUnavailable: 1

service:
  type: ClusterIP
  port: 7878
  annotations: {}

networkPolicy:
  enabled: false
  # The NetworkPolicy peers that may reach the API, Prometheus among them. If empty, none may.
  from: []

monitoring:
  # The label matchers by which the alerts and KEDA find this release's series. If empty, those that the
  # PodMonitor gives: namespace="NAMESPACE",job="NAME".
  selector: ""
  # These two need the Prometheus operator, and the labels by which it selects them.
  podMonitor:
    enabled: false
    interval: 15s
    labels: {}
  alerts:
    enabled: false
    labels: {}
    # The names of alerts to leave out.
    disabled: []
  # A ConfigMap for Grafana's sidecar. The dashboard shows any release, so enable it in only one.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

fullnameOverride: ""
serviceAccountName: ""
priorityClassName: ""
podLabels: {}
podAnnotations: {}
extraEnv: []
# More volumes of the pod, and where the node sees them, as for settings.schema_dir.
extraVolumes: []
extraVolumeMounts: []
nodeSelector: {}
tolerations: []
affinity: {}
# If empty, pods are spread over machines as far as they can be.
topologySpreadConstraints: []

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile:
    type: RuntimeDefault

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
