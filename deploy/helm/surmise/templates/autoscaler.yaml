{{- $scaling := .Values.autoscaling -}}
{{- $lags := dict "surmise_source_lag_records" $scaling.sourceLag "surmise_row_log_lag_records" $scaling.rowLogLag -}}
{{- if eq $scaling.mode "keda" -}}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "surmise.metadata" . | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "surmise.name" . }}
  minReplicaCount: {{ $scaling.minReplicas }}
  maxReplicaCount: {{ include "surmise.maxReplicas" . }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        {{- toYaml $scaling.behavior | nindent 8 }}
  triggers:
    {{- if not (or $scaling.keda.prometheus $scaling.keda.triggers) }}
    {{- fail "autoscaling.keda.prometheus is required for keda, unless autoscaling.keda.triggers is set" }}
    {{- end }}
    {{- range $metric, $target := ternary dict $lags (empty $scaling.keda.prometheus) }}
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ quote $scaling.keda.prometheus }}
        query: {{ printf "sum(%s{%s})" $metric (include "surmise.series" $) | quote }}
        threshold: {{ include "surmise.text" $target }}
        # An empty answer from Prometheus must not be taken for a lag of zero.
        ignoreNullValues: "false"
    {{- end }}
    {{- with $scaling.cpu }}
    - type: cpu
      metricType: Utilization
      metadata:
        value: {{ quote . }}
    {{- end }}
    {{- with $scaling.keda.triggers }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- else if eq $scaling.mode "hpa" -}}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "surmise.metadata" . | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "surmise.name" . }}
  minReplicas: {{ $scaling.minReplicas }}
  maxReplicas: {{ include "surmise.maxReplicas" . }}
  behavior:
    {{- toYaml $scaling.behavior | nindent 4 }}
  metrics:
    {{- range $metric, $target := $lags }}
    - type: Pods
      pods:
        metric:
          name: {{ $metric }}
        target:
          type: AverageValue
          averageValue: {{ include "surmise.text" $target }}
    {{- end }}
    {{- with $scaling.cpu }}
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: {{ . }}
    {{- end }}
{{- end }}
