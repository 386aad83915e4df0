#!/usr/bin/env bash
# Makes local stand-ins for the four public images that the deployment files name, and builds deploy/Dockerfile on them.
set -euo pipefail
export BUILDAH_ISOLATION=chroot

named_in() { grep -oP "$2" "$1"; }
debian=docker.io/library/$(named_in deploy/Dockerfile '^FROM \Kdebian\S+')
rust=docker.io/library/$(named_in deploy/Dockerfile '^FROM \Krust\S+')
kafka=docker.io/$(named_in docker-compose.yml 'image: \Kapache/kafka\S+')
prometheus=docker.io/$(named_in docker-compose.yml 'image: \Kprom/prometheus\S+')

# usage: stand_in IMAGE BASE STEPS
# STEPS is a function that changes the container which $box names.
stand_in() {
    podman image exists "$1" && return
    box=$(buildah from --pull-never "$2")
    "$3"
    buildah commit --quiet --rm "$box" "$1"
}

install() {
    buildah run "$box" sh -ec "apt-get update -qq; apt-get install -y -qq --no-install-recommends $*"
}

make_debian() {
    debootstrap --variant=minbase bookworm "$(buildah mount "$box")" >"$TRIAL_DIR/debootstrap.log"
    buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$box"
}

# The toolchain is this machine's, and so are any authorities that it needs to reach the crates.
make_rust() {
    local part
    for part in bin lib; do buildah copy --quiet "$box" "$(rustc --print sysroot)/$part" "/usr/local/$part"; done
    buildah copy --quiet "$box" /usr/local/share/ca-certificates /usr/local/share/ca-certificates
    install ca-certificates gcc libc6-dev
    buildah config --env CARGO_HOME=/usr/local/cargo "$box"
}

make_kafka() {
    local jars version=${kafka##*:}
    jars=$(scripts/kafka classpath)
    mvn --batch-mode --quiet dependency:copy "-Dartifact=org.apache.kafka:kafka-tools:$version" \
        "-DoutputDirectory=$TRIAL_DIR/jars"
    install default-jre-headless
    buildah copy --quiet "$box" "${jars%/*}" /opt/kafka/libs
    buildah copy --quiet "$box" "$TRIAL_DIR/jars" /opt/kafka/libs
    buildah copy --quiet "$box" deploy/trial/kafka /opt/kafka/bin
    buildah config --cmd /opt/kafka/bin/start.sh "$box"
}

make_prometheus() {
    install prometheus
    buildah config --entrypoint '["prometheus"]' "$box"
}

stand_in "$debian" scratch make_debian
stand_in "$rust" "$debian" make_rust
stand_in "$kafka" "$debian" make_kafka
stand_in "$prometheus" "$debian" make_prometheus
# The build's cache mounts are kept under TMPDIR.
TMPDIR=$TRIAL_DIR buildah build --pull-never --layers --file deploy/Dockerfile --tag localhost/surmise:trial .
