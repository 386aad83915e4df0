kafka:
  brokers: kafka:9092
api:
  tokensSecretName: surmise-tokens
