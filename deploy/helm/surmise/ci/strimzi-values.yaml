# Test values for .ci/deploy and deploy/trial: Strimzi's two Secrets, another volume, and KEDA's Kafka scaler.
kafka:
  brokers: kafka:9094
  options:
    security.protocol: ssl
  tls:
    secretName: shop-cluster-ca-cert
    clientSecretName: shop-user
    certificate: user.crt
    key: user.key
api:
  tokensSecretName: surmise-tokens
settings:
  schema_dir: /etc/surmise/schemas
extraVolumes:
  - name: schemas
    configMap: {name: schemas}
extraVolumeMounts:
  - {name: schemas, mountPath: /etc/surmise/schemas, readOnly: true}
autoscaling:
  mode: keda
  maxReplicas: 40
  keda:
    triggers:
      - type: kafka
        metadata:
          bootstrapServers: kafka:9094
          consumerGroup: surmise.sources
          lagThreshold: "50000"
          allowIdleConsumers: "true"
