# Test values for .ci/deploy: a SCRAM login over TLS, scaling by KEDA, and all the monitoring.
image:
  repository: registry.example/surmise
  tag: 0.1.0-1
  pullSecrets: [registry]
kafka:
  brokers: kafka-0.kafka:9093,kafka-1.kafka:9093
  replication: 2
  options:
    security.protocol: sasl_ssl
    sasl.mechanism: SCRAM-SHA-512
    socket.keepalive.enable: true
    socket.receive.buffer.bytes: 4000000
  secret:
    name: kafka-login
    options:
      sasl.username: username
      sasl.password: password
  tls:
    secretName: kafka-authority
cluster: trading
rows: 8
columns: 2
settings:
  retention: 3d
  retention_bytes: 2GiB
  max_runs: 10000000
autoscaling:
  mode: keda
  sourceLag: 1000000
  keda:
    prometheus: http://prometheus.monitoring:9090
cache:
  sizeLimit: 50Gi
networkPolicy:
  enabled: true
  from:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
monitoring:
  podMonitor:
    enabled: true
    labels: {release: prometheus}
  alerts:
    enabled: true
    labels: {release: prometheus}
    disabled: [SurmiseDeadLetters]
  dashboard:
    enabled: true
api:
  tokensSecretName: surmise-tokens
  tlsSecretName: surmise-tls
webhooks:
  hosts: [hooks.example.com, "*.team.example.com:8443"]
  keySecretName: surmise-webhooks
