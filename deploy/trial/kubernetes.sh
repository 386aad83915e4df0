#!/usr/bin/env bash
# Installs the chart on a real API server under the restricted Pod Security level, and runs the pods that its
# controllers make with `podman kube play`. The broker asks for a client's certificate, as one of Strimzi's does.
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"
chart=deploy/helm/surmise

# usage: certificate NAME [OPTION...]
certificate() {
    openssl req -x509 -newkey rsa:2048 -noenc -days 2 -subj "/CN=$1" -keyout "$work/$1.key" -out "$work/$1.crt" \
        "${@:2}" 2>/dev/null
}
certificate ca
signed=(-CA "$work/ca.crt" -CAkey "$work/ca.key" -addext basicConstraints=CA:FALSE)
certificate kafka "${signed[@]}" -addext subjectAltName=DNS:kafka
certificate user "${signed[@]}"
certificate api "${signed[@]}" -addext subjectAltName=IP:127.0.0.1
cat "$work/kafka.key" "$work/kafka.crt" >"$work/kafka.pem"
echo "$(openssl rand -hex 16),admin,admin,system:masters" >"$work/users.csv"

daemon etcd etcd --data-dir "$work/etcd" --unsafe-no-fsync
daemon apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 --secure-port 6443 \
    --advertise-address 10.0.0.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/24 \
    --tls-cert-file "$work/api.crt" --tls-private-key-file "$work/api.key" --token-auth-file "$work/users.csv" \
    --authorization-mode RBAC --service-account-issuer https://127.0.0.1:6443 \
    --service-account-key-file "$work/api.key" --service-account-signing-key-file "$work/api.key"
export KUBECONFIG=$work/kubeconfig
{
    kubectl config set-cluster trial --server https://127.0.0.1:6443 --certificate-authority "$work/ca.crt"
    kubectl config set-credentials admin --token "$(cut -d, -f1 "$work/users.csv")"
    kubectl config set-context trial --cluster trial --user admin --namespace events
    kubectl config use-context trial
} >/dev/null
await "the API server is ready" kubectl get --raw /readyz
daemon controllers kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
    --controllers deployment,replicaset,serviceaccount

kubectl create namespace events
kubectl label namespace events pod-security.kubernetes.io/enforce=restricted
await "the namespace has its account" kubectl get serviceaccount default
kubectl run privileged --image none 2>"$work/refusal" || true
grep -q 'violates PodSecurity' "$work/refusal" || fail "the namespace is not restricted"
SURMISE_TOKEN=$(surmise token admin --role admin --file "$work/tokens.toml")
export SURMISE_TOKEN
kubectl create secret generic surmise-tokens --from-file "$work/tokens.toml"
kubectl create secret generic shop-cluster-ca-cert --from-file "$work/ca.crt"
kubectl create secret generic shop-user --from-file "$work/user.crt" --from-file "$work/user.key"
kubectl create configmap schemas --from-literal 'empty.avsc={"type": "record", "name": "empty", "fields": []}'

# KEDA's and the Prometheus operator's kinds are not installed, so those parts are turned off.
for values in "$chart"/ci/*-values.yaml; do
    helm template other "$chart" --values "$values" --set autoscaling.mode=hpa,monitoring.podMonitor.enabled=false \
        --set monitoring.alerts.enabled=false | kubectl apply --dry-run=server --validate=strict --filename - >/dev/null
done
helm install surmise "$chart" --values "$chart/ci/strimzi-values.yaml" \
    --set autoscaling.mode=none,image.repository=localhost/surmise,image.tag=trial,image.pullPolicy=Never >/dev/null
has_pods() { kubectl get pods --output json | jq -e '.items | length == 2'; }
await "two pods are admitted" has_pods

podman network create events >/dev/null
podman run --detach --name kafka --network events --pull never --volume "$work:/certificates:ro" \
    --env-file /dev/stdin "$(grep -oP 'image: \Kapache/kafka\S+' docker-compose.yml)" >/dev/null <<END
KAFKA_NODE_ID=1
KAFKA_PROCESS_ROLES=broker,controller
KAFKA_LISTENERS=SSL://:9094,PLAINTEXT://127.0.0.1:9092,CONTROLLER://127.0.0.1:9093
KAFKA_ADVERTISED_LISTENERS=SSL://kafka:9094,PLAINTEXT://127.0.0.1:9092
KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=SSL:SSL,PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
KAFKA_CONTROLLER_LISTENER_NAMES=CONTROLLER
KAFKA_CONTROLLER_QUORUM_VOTERS=1@127.0.0.1:9093
KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR=1
KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR=1
KAFKA_TRANSACTION_STATE_LOG_MIN_ISR=1
KAFKA_SSL_CLIENT_AUTH=required
KAFKA_SSL_KEYSTORE_TYPE=PEM
KAFKA_SSL_KEYSTORE_LOCATION=/certificates/kafka.pem
KAFKA_SSL_TRUSTSTORE_TYPE=PEM
KAFKA_SSL_TRUSTSTORE_LOCATION=/certificates/ca.crt
END
await "the broker answers" podman exec kafka /opt/kafka/bin/kafka-topics.sh --bootstrap-server 127.0.0.1:9092 --list

# usage: play OBJECT...
# Passes the API server's own copies of the objects to Podman. Podman 4.3 cannot mount a Secret, so each becomes a
# ConfigMap. It would also publish each pod's port on the one host.
play() {
    local object
    for object in "$@"; do
        echo ---
        kubectl get "$object" --output json | jq '
            if .kind == "Secret" then .kind = "ConfigMap" | .data[] |= @base64d | del(.type) else . end
            | del(.spec.containers[]?.ports)
            | (.spec.volumes[]? | select(.secret)) |= {name, configMap: {name: .secret.secretName, items: .secret.items}}'
    done | podman kube play --network events - >/dev/null
}
mapfile -t pods < <(kubectl get pods --output name)
play secret/surmise-tokens secret/shop-cluster-ca-cert secret/shop-user configmap/schemas "${pods[@]}"
node=${pods[0]#pod/}-surmise
address=$(podman inspect --format '{{.NetworkSettings.Networks.events.IPAddress}}' "$node")
export SURMISE_SERVER=http://$address:7878
await "both pods share the cells" have_cells 2
check_confinement "$node"
for probe in $(kubectl get "${pods[0]}" --output json | jq -r '.spec.containers[0][] | .httpGet?.path // empty'); do
    api "$probe" >/dev/null || fail "the probe $probe fails"
done

surmise apply tests/stored/program.cepsl
publish 1 2
podman pod kill "${pods[1]#pod/}" >/dev/null
surmise rescale --rows 3 --columns 2
publish 2 2
await "the rows are those of run, after a kill and a rescale" has_rows_of_run
