# A cluster on one machine, for trying Surmise out. See docs/deploy.md.
#   docker compose up --build --wait
#   docker compose logs first-token
# Kafka and Prometheus have no access control here, so every port is published on loopback only.
name: surmise

x-node: &node
  build: &build
    context: .
    dockerfile: deploy/Dockerfile
  environment:
    SURMISE_KAFKA: kafka:19092
    SURMISE_TOKENS_FILE: /etc/surmise/tokens.toml
  depends_on:
    kafka:
      condition: service_healthy
    first-token:
      condition: service_completed_successfully
  healthcheck:
    # The image has no HTTP client.
    test:
      - CMD
      - bash
      - -c
      - exec 3<>/dev/tcp/127.0.0.1/7878 && printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3 && head -n 1 <&3 | grep -q ' 200 '
    interval: 5s
    timeout: 3s
    start_period: 2m
  restart: unless-stopped
  # A node has up to 30 seconds to hand its cells over.
  stop_grace_period: 40s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  # The first is unnamed, so that each node has a cache of its own.
  volumes: [/var/lib/surmise, "tokens:/etc/surmise:ro"]

services:
  # The nodes to scale. Docker picks their ports: docker compose port --index 2 surmise 7878
  surmise:
    <<: *node
    ports: ["127.0.0.1::7878"]

  # One more node like the others, on a port that is known beforehand.
  entry:
    <<: *node
    ports: ["127.0.0.1:7878:7878"]

  # A node that also publishes a built-in feed to a few subscriptions, and logs their matches.
  demo:
    <<: *node
    command: [serve, --demo]
    restart: "no"

  # Makes an admin's token at the first start, and logs it at each. No other service can read it.
  first-token:
    build: *build
    entrypoint:
      - sh
      - -ec
      - |
        cd /var/lib/surmise
        test -s token || surmise token first-admin --role admin >token
        cat token
    environment:
      SURMISE_TOKENS_FILE: /etc/surmise/tokens.toml
    network_mode: none
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    volumes: ["first-token:/var/lib/surmise", "tokens:/etc/surmise"]

  # Adds another token for the nodes, and prints it. `up` does not start it.
  token:
    build: *build
    profiles: [tools]
    entrypoint: [surmise, token]
    environment:
      SURMISE_TOKENS_FILE: /etc/surmise/tokens.toml
    network_mode: none
    logging: {driver: none}
    volumes: ["tokens:/etc/surmise"]

  kafka:
    image: apache/kafka:4.2.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # Containers use kafka:19092, and programs on the host 127.0.0.1:9092.
      KAFKA_LISTENERS: CONTAINERS://:19092,HOST://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: CONTAINERS://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTAINERS:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      # By default, groups and transactions need three brokers.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "127.0.0.1:9092", --list]
      interval: 15s
      timeout: 15s
      start_period: 2m
    restart: unless-stopped
    stop_grace_period: 30s
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]

  prometheus:
    image: prom/prometheus:v3.5.0
    command: [--config.file=/deploy/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy:/deploy:ro", "prometheus:/prometheus"]

volumes:
  first-token:
  kafka:
  prometheus:
  tokens:
