#!/usr/bin/env bash
# Runs docker-compose.yml as it is written, with Docker's own Compose on Podman's API.
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

export DOCKER_HOST=unix://$work/podman.sock
daemon podman podman system service --time 0 "$DOCKER_HOST"
daemon health check_health_forever
await "Podman answers" podman --url "$DOCKER_HOST" info
# Compose would build this one image under each service's name.
for service in surmise entry demo first-token token; do podman tag "$image" "docker.io/library/surmise-$service"; done
up() { docker-compose --progress quiet up --no-build --pull never --wait "$@" || fail "docker compose up $* failed"; }

up
SURMISE_TOKEN=$(docker-compose logs --no-log-prefix first-token | tail -n 1)
export SURMISE_TOKEN SURMISE_SERVER=http://127.0.0.1:7878
await "three nodes share the cells" have_cells 3
SURMISE_TOKEN=wrong api /v1/cluster && fail "a node takes a wrong token"
check_confinement surmise-entry-1
has_demo_rows() { [[ $(docker-compose logs demo) == *'"probability"'* ]]; }
await "the demo has rows" has_demo_rows

surmise apply tests/stored/program.cepsl
publish 1 3
up --scale surmise=4
await "the grid has grown for six nodes" have_cells 6
publish 2 3
podman kill --signal KILL surmise-surmise-2 >/dev/null
publish 3 3
await "the rows are those of run, after a kill" has_rows_of_run

shows_no_lag() {
    docker-compose exec -T kafka /opt/kafka/bin/kafka-consumer-groups.sh --bootstrap-server 127.0.0.1:9092 \
        --describe --group surmise.sources | grep -P '^surmise.sources +s +0 +([1-9]\d*) +\1 +0 '
}
await "Kafka's own tool shows that the stream has been read" shows_no_lag
scrapes_nodes() {
    curl --silent --noproxy '*' http://127.0.0.1:9090/api/v1/query --data 'query=sum(up)' |
        jq -e '.data.result[0].value[1] | tonumber >= 5'
}
await "Prometheus scrapes the nodes" scrapes_nodes
