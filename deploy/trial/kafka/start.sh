#!/usr/bin/env bash
# Starts a broker whose properties are the KAFKA_* variables, as Apache's image does.
set -euo pipefail
for variable in "${!KAFKA_@}"; do
    key=${variable#KAFKA_}
    key=${key,,}
    echo "${key//_/.}=${!variable}"
done >/tmp/server.properties
jvm=(java -Xmx512m -XX:TieredStopAtLevel=1 -cp '/opt/kafka/libs/*')
"${jvm[@]}" kafka.tools.StorageTool format --ignore-formatted --cluster-id c3VybWlzZS10ZXN0LWthZg --config /tmp/server.properties
exec "${jvm[@]}" kafka.Kafka /tmp/server.properties
