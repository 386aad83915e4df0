# Test values for .ci/deploy: a client certificate, scaling by an HPA, a custom scrape, and the placement of pods.
kafka:
  brokers: kafka:9093
  options:
    security.protocol: ssl
  tls:
    secretName: kafka-client
    certificate: tls.crt
    key: tls.key
autoscaling:
  mode: hpa
  minReplicas: 1
  maxReplicas: 3
disruptionBudget:
  enabled: false
service:
  port: 80
  annotations: {team: events}
networkPolicy:
  enabled: true
monitoring:
  selector: job="pods",app="surmise"
  alerts:
    enabled: true
fullnameOverride: events
serviceAccountName: events
priorityClassName: high
podLabels: {app: surmise}
podAnnotations: {prometheus.io/scrape: "true"}
extraEnv:
  - {name: RUST_BACKTRACE, value: "1"}
nodeSelector: {kubernetes.io/arch: amd64}
tolerations:
  - {key: events, operator: Exists}
topologySpreadConstraints:
  - topologyKey: topology.kubernetes.io/zone
    maxSkew: 1
    whenUnsatisfiable: DoNotSchedule
    labelSelector:
      matchLabels: {app: surmise}
api:
  allowNoTokens: true
