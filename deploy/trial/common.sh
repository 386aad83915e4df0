# shellcheck shell=bash
# What the trials of Compose and of the chart share. Each runs in a network namespace of its own.
set -euo pipefail

ip link set lo up
work=$TRIAL_DIR/work
rm -rf "$work"
mkdir "$work"
daemons=()
image=localhost/surmise:trial
box=$(podman create "$image")
podman cp "$box:/usr/local/bin/surmise" "$work/surmise"
podman rm "$box" >/dev/null
PATH=$work:$PATH

clean_up() {
    podman pod rm --all --force --time 1 || true
    podman rm --all --force --time 1 || true
    podman volume rm --all || true
    podman network prune --force || true
    kill "${daemons[@]}" 2>/dev/null || true
} >"$work/clean-up.log" 2>&1
trap clean_up EXIT

fail() {
    echo "trial: $*" >&2
    for name in $(podman ps --all --format '{{.Names}}'); do podman logs "$name" >"$work/$name.log" 2>&1; done
    echo "trial: the logs are in $work" >&2
    exit 1
}

# usage: daemon NAME COMMAND...
daemon() {
    "${@:2}" >"$work/$1.log" 2>&1 &
    daemons+=($!)
}

# usage: await WHAT COMMAND...
await() {
    local deadline=$((SECONDS + 150))
    until "${@:2}" >"$work/last-try" 2>&1; do
        ((SECONDS < deadline)) || fail "gave up waiting for $1: $(tail -n 5 "$work/last-try")"
        sleep 1
    done
    echo "trial: $1"
}

# Podman leaves the timing of health checks to systemd, which may not be running.
check_health_forever() {
    while sleep 5; do
        for name in $(podman ps --format '{{.Names}}'); do podman healthcheck run "$name" || true; done
    done
}

api() { curl --silent --fail --noproxy '*' --header "Authorization: Bearer $SURMISE_TOKEN" "$SURMISE_SERVER$1"; }

# Whether this many nodes each have a cell, and all cells run.
have_cells() {
    api /v1/cluster | jq -e --argjson count "$1" \
        '(.nodes | length) == $count and all(.nodes[]; .cells > 0) and all(.cells[]; .state == "running")'
}

# usage: publish PART PARTS
# Publishes one part of the events of tests/stored, whose program has every kind of statement.
publish() {
    split --number "l/$1/$2" tests/stored/events.jsonl >"$work/part.jsonl"
    surmise publish "s=$work/part.jsonl"
}

has_rows_of_run() {
    surmise run tests/stored/program.cepsl s=tests/stored/events.jsonl | jq -c . | sort >"$work/wanted"
    for name in $(jq -r .stream "$work/wanted" | sort -u); do
        api "/v1/streams/$name/events?limit=1000" | jq -c '.events[]'
    done | sort >"$work/found"
    [[ -s $work/wanted ]] && diff "$work/wanted" "$work/found"
}

# Fails unless the container's node runs with no privilege, on a root that it cannot write to.
check_confinement() {
    local status
    status=$(podman exec "$1" sh -c 'cat /proc/1/status /proc/mounts')
    for line in 'Uid:\s+10001' 'CapEff:\s+0+$' 'NoNewPrivs:\s+1' '\S+ / \S+ ro,'; do
        grep -qP "^$line" <<<"$status" || fail "$1 lacks $line"
    done
}
