{{- define "surmise.name" -}}
{{- $usual := ternary .Release.Name (printf "%s-surmise" .Release.Name) (contains "surmise" .Release.Name) -}}
{{- .Values.fullnameOverride | default $usual | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "surmise.selectorLabels" -}}
app.kubernetes.io/name: surmise
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "surmise.metadata" -}}
name: {{ include "surmise.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "surmise.selectorLabels" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
  helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* The label matchers of this release's series. */}}
{{- define "surmise.series" -}}
{{- .Values.monitoring.selector | default (printf "namespace=%q,job=%q" .Release.Namespace (include "surmise.name" .)) -}}
{{- end }}

{{- define "surmise.maxReplicas" -}}
{{- $cells := mul (.Values.rows | default 0) (.Values.columns | default 1) -}}
{{- .Values.autoscaling.maxReplicas | default $cells | default 16 -}}
{{- end }}

{{/* Helm reads every number of a values file as a float, and would print 5000000 as 5e+06. */}}
{{- define "surmise.text" -}}
{{- if kindIs "string" . }}{{ quote . }}{{ else }}{{ toJson . | quote }}{{ end -}}
{{- end }}

{{- define "surmise.optionVariable" -}}
SURMISE_KAFKA_OPTION_{{ . | replace "." "_" | upper }}
{{- end }}

{{/* The librdkafka settings that name a file of kafka.tls, each with its Secret, its key and a name for its volume. */}}
{{- define "surmise.tlsFiles" -}}
{{- $tls := .Values.kafka.tls -}}
{{- if and $tls.secretName $tls.ca }}
ssl.ca.location: {secret: {{ quote $tls.secretName }}, key: {{ quote $tls.ca }}, name: ca}
{{- end }}
{{- with and $tls.certificate ($tls.clientSecretName | default $tls.secretName) }}
ssl.certificate.location: {secret: {{ quote . }}, key: {{ quote $tls.certificate }}, name: certificate}
ssl.key.location: {secret: {{ quote . }}, key: {{ quote $tls.key }}, name: key}
{{- end }}
{{- end }}

{{/* Each Secret that is mounted under /etc/surmise, with the setting for each of its keys. */}}
{{- define "surmise.secretFiles" -}}
{{- with .Values.api.tokensSecretName }}
tokens: {secret: {{ quote . }}, files: {TOKENS_FILE: tokens.toml}}
{{- end }}
{{- with .Values.api.tlsSecretName }}
https: {secret: {{ quote . }}, files: {TLS_CERTIFICATE: tls.crt, TLS_KEY: tls.key}}
{{- end }}
{{- with .Values.webhooks.keySecretName }}
webhooks: {secret: {{ quote . }}, files: {WEBHOOK_KEY_FILE: key}}
{{- end }}
{{- end }}

{{/* Checks the values where values.schema.json cannot, or cannot explain the mistake. */}}
{{- define "surmise.check" -}}
{{- $kafka := .Values.kafka -}}
{{- if not $kafka.brokers -}}
  {{- fail "kafka.brokers is required, as in --set kafka.brokers=kafka:9092. This chart does not install Kafka" -}}
{{- end -}}

{{- $tlsFiles := include "surmise.tlsFiles" . | fromYaml -}}
{{- range $option, $_ := $kafka.options -}}
  {{- if regexMatch "(password|passphrase|secret|key\\.pem)$" $option -}}
    {{- fail (printf "kafka.options would show %s to whoever can read the Deployment; use kafka.secret" $option) -}}
  {{- end -}}
  {{- if or (hasKey $kafka.secret.options $option) (hasKey $tlsFiles $option) -}}
    {{- fail (printf "%s is set twice: in kafka.options, and by kafka.secret or kafka.tls" $option) -}}
  {{- end -}}
{{- end -}}
{{- if ne (empty $kafka.secret.name) (empty $kafka.secret.options) -}}
  {{- fail "kafka.secret needs both a name and options" -}}
{{- end -}}
{{- if ne (empty $kafka.tls.certificate) (empty $kafka.tls.key) -}}
  {{- fail "kafka.tls needs both a certificate and a key, or neither" -}}
{{- end -}}
{{- if and $kafka.tls.clientSecretName (not $kafka.tls.certificate) -}}
  {{- fail "kafka.tls.clientSecretName needs the keys of its certificate and key, such as user.crt and user.key" -}}
{{- end -}}
{{- if and (or $kafka.tls.secretName $kafka.tls.certificate) (not $tlsFiles) -}}
  {{- fail "kafka.tls needs a secretName, and a ca or a certificate in it" -}}
{{- end -}}
{{- $protocol := get $kafka.options "security.protocol" | toString | lower -}}
{{- if and $tlsFiles (not (hasSuffix "ssl" $protocol)) (not (hasKey $kafka.secret.options "security.protocol")) -}}
  {{- fail "kafka.tls has no effect unless kafka.options has security.protocol: ssl or sasl_ssl" -}}
{{- end -}}

{{- if eq (empty .Values.api.tokensSecretName) (not .Values.api.allowNoTokens) -}}
  {{- fail "set either api.tokensSecretName, to a Secret with the tokens.toml of `surmise token`, or api.allowNoTokens" -}}
{{- end -}}
{{- if ne (empty .Values.webhooks.hosts) (empty .Values.webhooks.keySecretName) -}}
  {{- fail "webhooks needs both hosts and a keySecretName" -}}
{{- end -}}

{{- $elsewhere := list "tokens_file" "allow_no_tokens" "tls_certificate" "tls_key" "webhook_hosts" "webhook_key_file" "kafka" "kafka_option" "kafka_options" "replication" "cluster" "rows" "columns" "node_name" "listen" "data_dir" -}}
{{- range $key, $_ := .Values.settings -}}
  {{- if has $key $elsewhere -}}
    {{- fail (printf "settings.%s is set by the chart; see values.yaml" $key) -}}
  {{- end -}}
{{- end -}}

{{- if ne .Values.autoscaling.mode "none" -}}
  {{- $most := include "surmise.maxReplicas" . | int64 -}}
  {{- if gt (int64 .Values.autoscaling.minReplicas) $most -}}
    {{- fail (printf "autoscaling.minReplicas is above the most replicas, %d" $most) -}}
  {{- end -}}
  {{- if and .Values.autoscaling.cpu (not (dig "requests" "cpu" "" (.Values.resources | default dict))) -}}
    {{- fail "autoscaling.cpu needs resources.requests.cpu" -}}
  {{- end -}}
{{- end -}}
{{- end }}
